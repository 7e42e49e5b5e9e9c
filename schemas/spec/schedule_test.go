package spec

import (
	"strings"
	"testing"
	"time"
)

func TestScheduleAcrossClockChanges(t *testing.T) {
	for _, test := range []struct{ why, schedule, zone, instants string }{
		{"skipped time", "30 2 * * *", "Europe/Berlin", "2027-03-27T00:00 2027-03-27T01:30 2027-03-28T01:00 2027-03-29T00:30"},
		{"repeated time", "30 2 * * *", "Europe/Berlin", "2027-10-30T12:00 2027-10-31T00:30 2027-11-01T01:30"},
		{"asked in the repeated hour", "30 2 * * *", "Europe/Berlin", "2027-10-31T01:10 2027-11-01T01:30"},
		{"repeated time in the west", "30 1 * * *", "America/New_York", "2027-11-06T12:00 2027-11-07T05:30 2027-11-08T06:30"},
		{"skipped midnight", "@daily", "America/Havana", "2027-03-13T12:00 2027-03-14T05:00 2027-03-15T04:00"},
		{"half-hour change", "15 2 * * *", "Australia/Lord_Howe", "2027-10-02T00:00 2027-10-02T15:30 2027-10-03T15:15"},
		{"hourly goes on", "@hourly", "Europe/Berlin", "2027-10-30T23:30 2027-10-31T00:00 2027-10-31T01:00 2027-10-31T02:00"},
		{"either day field", "0 0 13 * fri", "", "2027-01-07T00:00 2027-01-08T00:00 2027-01-13T00:00 2027-01-15T00:00"},
		{"leap day", "0 0 29 2 *", "UTC", "2096-03-01T00:00 2104-02-29T00:00"},
	} {
		schedule, err := ParseSchedule(test.schedule, test.zone)
		if err != nil {
			t.Fatal(err)
		}
		const layout = "2006-01-02T15:04"
		instants := strings.Fields(test.instants)
		at, _ := time.Parse(layout, instants[0])
		for _, want := range instants[1:] {
			at = schedule.Next(at)
			if at.Format(layout) != want {
				t.Errorf("%s: got %s, want %s", test.why, at, want)
			}
		}
	}
}

func TestDailyScheduleRunsOnceEveryDay(t *testing.T) {
	for _, zone := range []string{"Europe/London", "America/Santiago", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Chatham"} {
		for _, fields := range []string{"0 0 * * *", "45 1 * * *", "0 2 * * *", "50 2 * * *", "30 23 * * *"} {
			schedule, err := ParseSchedule(fields, zone)
			if err != nil {
				t.Fatal(err)
			}
			at := time.Date(2026, 1, 1, 0, 0, 0, 0, schedule.zone).Add(-time.Second)
			for day := range 730 {
				at = schedule.Next(at)
				if want := time.Date(2026, 1, 1+day, 0, 0, 0, 0, time.UTC); at.In(schedule.zone).YearDay() != want.YearDay() {
					t.Fatalf("%q in %s: run %d is at %s", fields, zone, day, at.In(schedule.zone))
				}
			}
		}
	}
}

func TestRefusedSchedules(t *testing.T) {
	for _, test := range [][3]string{
		{"@every 5m", "", "five fields"}, {"@reboot", "", "@daily"}, {"CRON_TZ=UTC 0 0 * * *", "", "time_zone"},
		{"0 0 0 * * *", "", "five fields"},
		{"61 * * * *", "", "cannot be read"}, {"0 0 31 4 *", "", "never"}, {"@daily", "Local", "IANA"}, {"@daily", "localtime", "IANA"},
	} {
		if _, err := ParseSchedule(test[0], test[1]); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%q: %v", test, err)
		}
	}
}
