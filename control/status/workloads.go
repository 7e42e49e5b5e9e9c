package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/control/place"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Workload sums a workload's units up.
func Workload(s *state.State, w *state.Workload, now time.Time) api.Status {
	t := tally{Status: api.Status{Units: len(w.Units)}, outputs: map[string]string{}}
	for _, u := range w.Units {
		if u.Pod != nil {
			for _, c := range u.Pod.Status.Containers {
				t.OOMKills += c.OOMKills
			}
		}
		if !t.addLife(u) {
			t.add(s, u, now)
		}
	}
	switch {
	case s.Cluster.Restore.Held:
		t.State, t.Reason = api.WorkloadStalled, state.HeldReason
	case w.Deleting:
		t.Wanted = 0
		t.State, t.Reason = api.WorkloadDeleting, cmp.Or(t.lost, t.waiting)
	case w.Kind.RunsToCompletion():
		t.concludeRuns(w)
	default:
		t.concludeService(w)
	}
	t.LastOutput = t.outputs[t.Reason]
	return t.Status
}

// tally counts units, and keeps the first reason of each sort.
type tally struct {
	api.Status
	succeeded, underWay int
	// extra is how many more units a service wants running than its replicas or spares.
	extra                   int
	outdated                bool
	stalled, lost, waiting  string
	unplaced, newestFailure string
	// outputs has the last output that goes with each of those reasons.
	outputs map[string]string
}

func (t *tally) add(s *state.State, u *state.Unit, now time.Time) {
	shown, reason := unitState(s, u)
	note := func(first *string, prefix string) {
		if *first == "" {
			*first = "unit " + u.Key + prefix + ": " + reason
			t.outputs[*first] = lastOutput(u, shown)
		}
	}
	if !u.Retiring && (u.Run == nil || !u.Run.Finished()) {
		t.Wanted++
	}
	if u.Pod != nil {
		for _, refusal := range u.Pod.Refusals {
			t.Refused += refusal.Count
		}
	}
	t.outdated = t.outdated || u.Outdated()
	switch pod := u.Pod; {
	case u.Run != nil && u.Run.Finished():
		t.newestFailure = ""
		if shown == api.UnitFailed {
			note(&t.newestFailure, "")
		}
	case shown == api.UnitReady:
		t.Ready++
		t.underWay++
		if !u.Outdated() && pod.Status.Revision == pod.Revision {
			t.Updated++
		} else if pod.Status.Stuck && !u.Outdated() {
			reason = pod.Status.Reason
			note(&t.stalled, "")
		}
	case shown == api.UnitSucceeded:
		t.succeeded++
	case shown == api.UnitLost:
		note(&t.lost, "")
	case u.Unplaced != nil && !u.Unplaced.Passing:
		note(&t.unplaced, "")
	case shown == api.UnitFailed:
		note(&t.stalled, "")
	case shown != api.UnitStarting || u.Run == nil && u.Outdated():
		note(&t.waiting, "")
	case pod.Status.Stuck:
		note(&t.stalled, "")
	case u.Run == nil && !now.Before(reconcile.StallsAt(u)):
		note(&t.stalled, fmt.Sprintf(" is not ready after %d s", u.Workload.Settings.Rollout.StallSeconds))
	default:
		t.underWay++
		note(&t.waiting, "")
	}
}

func (t *tally) concludeService(w *state.Workload) {
	if w.Kind == spec.Service {
		t.Wanted = t.wantedOfService(w)
	}
	if t.unplaced != "" && t.outdated && t.Ready >= t.Wanted && *w.Settings.Rollout.MaxUnavailable == 0 &&
		!slices.ContainsFunc(w.Units, isHopeless) {
		t.unplaced += "; or " + place.SurgeAdvice
	}
	switch trouble := cmp.Or(t.stalled, t.unplaced, t.lost); {
	case trouble != "":
		t.State, t.Reason = api.WorkloadStalled, trouble
	case t.Units-t.Stopped-t.Protected != t.Wanted || t.Updated+t.succeeded != t.Wanted:
		t.State, t.Reason = api.WorkloadProgressing, cmp.Or(t.waiting, "waiting for pods to take the new revision's files")
	case t.succeeded > 0 && t.Updated == 0:
		t.State = api.WorkloadSucceeded
	case w.Kind == spec.Daemon && t.Wanted == 0:
		t.State, t.Reason = api.WorkloadReady, "no node matches settings.nodes, so it has no units"
	default:
		t.State = api.WorkloadReady
	}
}

func isHopeless(u *state.Unit) bool { return u.Unplaced != nil && u.Unplaced.Hopeless }

func (t *tally) concludeRuns(w *state.Workload) {
	if w.Kind == spec.CronJob {
		t.NextRun = reconcile.NextRun(w)
	}
	switch trouble := cmp.Or(t.stalled, t.unplaced, t.lost); {
	case trouble != "" && t.underWay == 0:
		t.State, t.Reason = api.WorkloadStalled, trouble
	case t.Wanted > 0:
		t.State, t.Reason = api.WorkloadRunning, cmp.Or(trouble, t.waiting)
	case w.Kind == spec.CronJob:
		t.State, t.Reason = api.WorkloadScheduled, t.newestFailure
	case t.newestFailure != "":
		t.State, t.Reason = api.WorkloadFailed, t.newestFailure
	default:
		t.State = api.WorkloadSucceeded
	}
}
