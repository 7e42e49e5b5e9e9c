package backupplan

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/control/target"
	"github.com/zero/zero/schemas/api"
)

// Expired lists those of some backups, oldest first, that a policy does not keep.
//
// Backups that are not whole never push a whole one out. And a volume that has begun to fail keeps its last copy, however long it fails.
func Expired(records []*target.Record, policy api.BackupPolicy) []*target.Record {
	if len(records) == 0 {
		return nil
	}
	kept := map[*target.Record]bool{}
	keep(kept, records, policy)
	keep(kept, slices.DeleteFunc(slices.Clone(records), func(r *target.Record) bool { return !r.Whole() }), policy)

	failing := map[string]bool{}
	for _, key := range records[len(records)-1].Failed {
		failing[key] = true
	}
	for _, r := range slices.Backward(records) {
		for _, volume := range r.Volumes {
			if failing[volume.Key()] && !slices.Contains(r.Failed, volume.Key()) {
				kept[r], failing[volume.Key()] = true, false
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(records), func(r *target.Record) bool { return kept[r] })
}

// keep counts only the periods that have a backup, so that a long pause, or a clock that jumps, expires nothing.
func keep(kept map[*target.Record]bool, records []*target.Record, policy api.BackupPolicy) {
	zone, err := time.LoadLocation(policy.TimeZone)
	if err != nil {
		zone = time.UTC
	}
	for _, rule := range []struct {
		count  int
		period func(time.Time) string
	}{
		{max(policy.KeepLast, 1), time.Time.String},
		{policy.KeepDaily, func(t time.Time) string { return t.Format(time.DateOnly) }},
		{policy.KeepWeekly, func(t time.Time) string { return fmt.Sprint(t.ISOWeek()) }},
		{policy.KeepMonthly, func(t time.Time) string { return t.Format("2006-01") }},
	} {
		last := ""
		for _, r := range slices.Backward(records) {
			if period := rule.period(r.TakenAt.In(zone)); period != last && rule.count > 0 {
				kept[r], last = true, period
				rule.count--
			}
		}
	}
}
