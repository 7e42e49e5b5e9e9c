// Package backupplan decides about the backups in a target: when one is due, which volumes go together, which backups are kept,
// and where a lost volume is restored. Package backuprun does the work.
package backupplan

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// Setups has one row, under the empty key, while a target is set.
var Setups = state.Define[Setup]("backup_setup")

// DefaultPolicy is that of a cluster's first target.
var DefaultPolicy = api.BackupPolicy{
	Schedule: "0 3 * * *", CheckSchedule: "0 5 * * 0", TimeZone: "UTC", KeepLast: 7, KeepDaily: 7, KeepWeekly: 4, KeepMonthly: 6,
}

// Setup is the target, with how its backups are going.
type Setup struct {
	Link   Link             `json:"link"`
	Policy api.BackupPolicy `json:"policy"`

	Running  *api.BackupTask  `json:"running,omitzero"`
	Finished []api.BackupTask `json:"finished,omitempty"`
	// BackedUpUntil and CheckedUntil are how far the two schedules have been followed.
	BackedUpUntil time.Time `json:"backed_up_until"`
	CheckedUntil  time.Time `json:"checked_until"`
	// Since is when the target or its schedule was set, and WholeAt when the last whole backup was taken.
	Since   time.Time `json:"since"`
	WholeAt time.Time `json:"whole_at,omitzero"`
	// Newest is the id of the last backup that was recorded.
	Newest string `json:"newest,omitzero"`
	// Kept lists the backups whose records must be in the target.
	Kept []string `json:"kept,omitempty"`
	// Dropped lists those whose data a prune has yet to remove: they have expired, were cut short, or were given up.
	Dropped []string `json:"dropped,omitempty"`
	// Damaged lists the repositories that have failed a check.
	Damaged []string `json:"damaged,omitempty"`
	// Failures counts the backups that have failed since the last that was whole or due.
	Failures int `json:"failures,omitzero"`
	// Checks counts the scheduled checks that have passed.
	Checks int `json:"checks,omitzero"`
}

// Link is how control reaches the target.
type Link struct {
	URL string `json:"url"`
	// Sealed holds the credentials and the recovery key, encrypted.
	Sealed string `json:"sealed"`
	// Writer is as in the target's marker.
	Writer string `json:"writer"`
	// Epoch is that of the store's last restore when the target was set. After another, the cluster may be a copy of one that still runs.
	Epoch int64 `json:"epoch"`
}

// ErrNoTarget refuses what needs one.
var ErrNoTarget = api.Errorf(api.Conflict, "the cluster has no backup target; set one with `zero backup target set URL`")

// ReadOnlyReason says why a restored cluster takes no backups.
const ReadOnlyReason = "the cluster was restored, so it only reads its backup target; if the cluster that it was restored from is gone, " +
	"run `zero backup target take-over`, and otherwise give it its own with `zero backup target set URL`"

// Get gives the setup, or nil.
func Get(v state.View) *Setup { return Setups.Get(v, "") }

// ReadOnly reports whether the cluster must leave the target as it is.
func (s *Setup) ReadOnly(v state.View) bool { return s.Link.Epoch != v.Cluster().Restore.Epoch }

// Last gives the last finished task of a kind, or a zero one.
func (s *Setup) Last(kind api.BackupTaskKind) (last api.BackupTask) {
	if i := slices.IndexFunc(s.Finished, func(task api.BackupTask) bool { return task.Kind == kind }); i >= 0 {
		return s.Finished[i]
	}
	return last
}

func update(tx *state.Tx, change func(*Setup)) {
	setup := *Get(tx.View)
	change(&setup)
	Setups.Put(tx, "", &setup)
}

// SetTarget makes a target this cluster's to write. The policy stays, and so does the history unless the recovery key is a new one.
func SetTarget(tx *state.Tx, to Link, isNew bool) {
	to.Epoch = tx.Cluster().Restore.Epoch
	now := tx.Now.UTC()
	setup := Setup{Policy: DefaultPolicy, BackedUpUntil: now, CheckedUntil: now, Since: now}
	if old := Get(tx.View); old != nil && (isNew || old.ReadOnly(tx.View)) {
		setup.Policy = old.Policy
		if !isNew {
			setup.Damaged = old.Damaged
		}
	} else if old != nil {
		setup = *old
		if to.Writer != old.Link.Writer || to.URL != old.Link.URL {
			setup.Running = nil
		}
		if to.Writer != old.Link.Writer { // the writer in between may have pruned
			setup.Kept = nil
		}
	}
	setup.Link = to
	Setups.Put(tx, "", &setup)
}

// SetRestoredFrom has a cluster that has just been restored read the target where it was found.
func SetRestoredFrom(tx *state.Tx, from Link) {
	setup := Setup{Link: from, Policy: DefaultPolicy}
	if old := Get(tx.View); old != nil {
		setup.Policy = old.Policy
	}
	Setups.Put(tx, "", &setup)
}

// RemoveTarget forgets the target, which ends any task.
func RemoveTarget(tx *state.Tx) error {
	if Setups.Delete(tx, "") == nil {
		return ErrNoTarget
	}
	return nil
}

// SetPolicy replaces the policy. What it no longer keeps goes at the next prune.
func SetPolicy(tx *state.Tx, policy api.BackupPolicy) error {
	if Get(tx.View) == nil {
		return ErrNoTarget
	}
	for _, given := range []struct{ field, schedule, zone string }{
		{"time_zone", "@daily", policy.TimeZone}, {"schedule", policy.Schedule, ""}, {"check_schedule", policy.CheckSchedule, ""},
	} {
		if _, err := spec.ParseSchedule(given.schedule, given.zone); err != nil {
			return api.InvalidField(given.field, "schedule", err.Error())
		}
	}
	update(tx, func(s *Setup) {
		if now := tx.Now.UTC(); policy.Schedule != s.Policy.Schedule || policy.TimeZone != s.Policy.TimeZone {
			s.BackedUpUntil, s.Since = now, now
		}
		if policy.CheckSchedule != s.Policy.CheckSchedule || policy.TimeZone != s.Policy.TimeZone {
			s.CheckedUntil = tx.Now.UTC()
		}
		s.Policy = policy
	})
	return nil
}

// Status describes the setup.
func Status(v state.View) api.BackupStatus {
	s := Get(v)
	if s == nil {
		return api.BackupStatus{}
	}
	shown := api.BackupStatus{
		URL: s.Link.URL, ReadOnly: s.ReadOnly(v), Policy: s.Policy, WholeAt: s.WholeAt, Running: s.Running, Finished: s.Finished,
		Warnings: UnfitNodes(v),
	}
	if !shown.ReadOnly {
		shown.NextAt = s.nextBackup()
	}
	return shown
}

// WhyUnfit says why a node can neither back up nor restore a volume, or is empty.
func WhyUnfit(n *state.Node) string {
	switch {
	case n.Host == nil:
	case n.Protocol < link.ProtocolBackups:
		return fmt.Sprintf("the agent of the node %s is too old for backups: upgrade Zero there", n.Name)
	case n.Host.LacksRestic:
		return fmt.Sprintf("the node %s has no restic: install it there, as with apt install restic", n.Name)
	}
	return ""
}

// UnfitNodes says that of every node of which it is so.
func UnfitNodes(v state.View) (reasons []string) {
	for _, n := range state.Nodes.All(v) {
		if why := WhyUnfit(n); why != "" {
			reasons = append(reasons, why)
		}
	}
	return reasons
}
