package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// WholeUnit is Unit with its user data and its own variables.
func WholeUnit(s state.View, u *state.Unit) api.Unit {
	shown := Unit(s, u)
	shown.Version = u.Version()
	shown.UserData, shown.Env = u.EffectiveUserData(), u.Values.Env
	return shown
}

func showLifecycle(shown *api.Unit, u *state.Unit) {
	shown.Labels, shown.Keyed = u.ShownLabels(), u.Keyed
	published := u.Report.Lifecycle.Published.Value()
	shown.Annotations, shown.Counters, shown.Lists = published.Annotations, published.Counters, published.Lists
	for name := range published.Labels {
		if _, given := u.EffectiveLabels()[name]; !given {
			shown.PublishedLabels = append(shown.PublishedLabels, name)
		}
	}
	slices.Sort(shown.PublishedLabels)
	shown.ExpiresAt, shown.OnExpiry, shown.Limits = u.Expiry.At, u.Expiry.Action, u.Values.Limits
	shown.Removing = u.Retiring
	if u.Keyed {
		shown.Main = mainContainer(u.OwnContent().Pod)
	}
	if u.Allocation != nil {
		shown.Allocation = new(u.Allocation.Allocation)
	}
	if pod := u.Pod; pod.Live() {
		shown.Accepting, shown.Busy, shown.DrainDeadline = !u.Report.Lifecycle.NotAccepting, pod.Busy, u.Report.Lifecycle.Deadline
	}
}

func mainContainer(pod *spec.Pod) api.MainContainer {
	c := &pod.Containers[slices.IndexFunc(pod.Containers, func(c spec.Container) bool { return c.IsMain() })]
	main := api.MainContainer{CPU: c.Limits.CPU, MemoryMiB: c.Limits.MemoryMiB, DiskMiB: c.Limits.DiskMiB}
	if c.Root != nil {
		main.DiskMiB, main.KeepsRoot = pod.Volumes[c.Root.Volume].SizeMiB, true
	}
	return main
}

func stoppedReason(u *state.Unit) string {
	switch u.Stopped {
	case unit.ReasonIdle:
		return "it was idle for settings.stop_after_idle_seconds"
	case unit.ReasonExpired:
		return "its time to live has passed"
	case unit.ReasonShutdown:
		return "its process signalled shutdown"
	}
	return ""
}

func drainReason(u *state.Unit) string {
	why, lifecycle := strings.ReplaceAll(u.Pod.Stop, "_", " "), u.Report.Lifecycle
	if !u.Protected() || lifecycle.Deadline.IsZero() || !u.Report.Ready {
		return "stopping: " + why
	}
	protection := "busy"
	if u.Allocation != nil {
		protection = "allocated"
	}
	return fmt.Sprintf("%s: waiting while it is %s, until %s at most; `zero unit stop %s %s --drain-timeout 0s` ends the wait",
		why, protection, lifecycle.Deadline.Format(time.RFC3339), u.Workload.Name, u.Key)
}

// addLifecycle counts what a unit's life adds to its workload's status, and reports whether that is all that the unit counts for.
func (t *tally) addLifecycle(u *state.Unit) bool {
	if u.Allocation != nil {
		t.Allocated++
	}
	if u.Pod.Live() && u.Pod.Busy {
		t.Busy++
	}
	replica := !u.Keyed && !u.Retiring && u.Workload.Kind == spec.Service && u.Workload.Settings.Pool == nil
	switch draining := u.Protected() && !u.Pod.Wanted(); {
	case draining && !u.Workload.Deleting && u.Run == nil:
		t.Protected++
	case u.Stopped != "" && !u.Pod.Live():
		t.Stopped++
	default:
		if !u.Retiring && u.Stopped == "" && (u.Keyed || u.Workload.Settings.Pool != nil && u.Protected()) {
			t.extra++
		} else if replica && u.Stopped != "" {
			t.extra--
		}
		return false
	}
	if replica {
		t.extra--
	}
	return true
}

// wantedOfService is how many of a service's units should be running and not draining.
func (t *tally) wantedOfService(s state.View, w *state.Workload, units []*state.Unit) int {
	if w.Settings.Pool != nil {
		return reconcile.WantedSpares(s, w, units) + t.extra
	}
	return max(0, w.Replicas()+t.extra)
}

// Webhooks says how the deliveries of a log are going.
func Webhooks(log *state.Log) (shown []api.WebhookStatus) {
	for _, hook := range log.Hooks {
		failure := log.Failures[hook.URL]
		status := api.WebhookStatus{URL: hook.URL, Delivered: hook.Delivered, Behind: log.Last - hook.Delivered, FailedAt: failure.At}
		status.Suspended = hook.Delivered < log.Dropped
		if status.Suspended {
			status.Reason = fmt.Sprintf("events %d to %d were dropped before they could be delivered; "+
				"bring the receiver up to date from `zero units %s`, then run `zero events %[3]s --resume-webhooks`",
				hook.Delivered+1, log.Dropped, log.Workload)
		}
		status.Reason = cmp.Or(status.Reason, failure.Reason)
		shown = append(shown, status)
	}
	return shown
}
