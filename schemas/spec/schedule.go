package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // so that zones work on a machine without the database

	"github.com/netresearch/go-cron"

	"github.com/zero/zero/schemas/strict"
)

// Schedule says when a cron job is due.
type Schedule struct {
	fields *cron.SpecSchedule
	zone   *time.Location
}

var scheduleNames = []string{"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}

// ParseSchedule reads five cron fields, or a name such as @daily, in an IANA time zone. An empty zone is UTC.
func ParseSchedule(schedule, zone string) (Schedule, error) {
	location, err := loadZone(zone)
	if err != nil {
		return Schedule{}, err
	}
	schedule = strings.TrimSpace(schedule)
	switch {
	case strings.Contains(schedule, "TZ="):
		return Schedule{}, errors.New("a schedule has no TZ= prefix; set settings.time_zone")
	case strings.HasPrefix(schedule, "@"):
		if !slices.Contains(scheduleNames, schedule) {
			return Schedule{}, fmt.Errorf(`the named schedules are %s; write an interval as five fields, such as "*/15 * * * *"`,
				strict.List(scheduleNames, "and"))
		}
	case len(strings.Fields(schedule)) != 5 || strings.ContainsFunc(schedule, func(r rune) bool { return r < ' ' && r != '\t' || r > '~' }):
		return Schedule{}, errors.New(`a schedule has five fields: minute, hour, day of month, month and day of week, such as "30 2 * * *"`)
	}
	// The day fields combine as in Vixie cron. February 29 falls on a given weekday once in 40 years at worst.
	const options = cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom | cron.StepWildcard
	parsed, err := cron.MustNewParser(options).WithMaxSearchYears(41).Parse(schedule)
	if err != nil {
		return Schedule{}, fmt.Errorf("the schedule cannot be read: %w", err)
	}
	s := Schedule{parsed.(*cron.SpecSchedule), location}
	if s.fields.Next(time.Unix(0, 0).UTC()).IsZero() {
		return Schedule{}, errors.New("the schedule would never be due: none of its months has such a day")
	}
	return s, nil
}

// Next is the first instant later than after at which a run is due.
//
// A schedule that names every hour follows elapsed time through a clock change.
// Any other is due when the zone's clocks first reach one of its times: a
// repeated time runs once, and a skipped one as the clocks jump over it.
func (s Schedule) Next(after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if s.fields.Hour&everyHour == everyHour {
		return s.fields.Next(after.In(s.zone)).UTC()
	}
	for wall := after.Add(s.offset(after)).UTC(); ; {
		wall = s.fields.Next(wall)
		if wall.IsZero() {
			return wall
		}
		if due := s.firstReaches(wall); due.After(after) {
			return due.UTC()
		}
	}
}

// firstReaches is the instant at which the zone's clocks first show, or pass, what wall shows in UTC.
func (s Schedule) firstReaches(wall time.Time) time.Time {
	before, later := s.offset(wall.Add(-24*time.Hour)), s.offset(wall.Add(24*time.Hour))
	for _, offset := range []time.Duration{before, later} {
		if instant := wall.Add(-offset); s.offset(instant) == offset {
			return instant
		}
	}
	jump, _ := wall.Add(-before).In(s.zone).ZoneBounds()
	return jump
}

func (s Schedule) offset(at time.Time) time.Duration {
	_, seconds := at.In(s.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// zones caches by name, since each load reads a file.
var zones sync.Map

func loadZone(name string) (*time.Location, error) {
	if name == "" {
		return time.UTC, nil
	}
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	// Local, and lower-case files such as localtime, differ from one machine to the next.
	if name != "Local" && name[0] >= 'A' && name[0] <= 'Z' && fs.ValidPath(name) {
		if zone, err := time.LoadLocation(name); err == nil {
			zones.Store(name, zone)
			return zone, nil
		}
	}
	return nil, fmt.Errorf("%.80q is not an IANA time zone; use a name such as Europe/Berlin or UTC", name)
}
