package problems

import (
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// hasResult leaves out the runs that are under way, and those that a person has called off.
func hasResult(u *state.UnitRow) bool {
	return u != nil && u.Run != nil && u.Run.Finished() && !u.Run.CalledOff
}

func hasFailed(u *state.UnitRow) bool { return hasResult(u) && u.Run.Failure != "" }

func inspectRuns(in *inspection, w *state.Workload, units []*state.Unit) {
	missed := state.MissedRuns.Get(in, w.Key)
	var last, lastOfSpec *state.Unit
	endedLater := func(u, other *state.Unit) bool { return other == nil || !u.Run.FinishedAt.Before(other.Run.FinishedAt) }
	for _, u := range units {
		if !hasResult(u.UnitRow) {
			continue
		}
		if endedLater(u, last) {
			last = u
		}
		if u.Run.Override != nil { // it did other work, so it makes up for no run of the spec
			continue
		}
		if endedLater(u, lastOfSpec) {
			lastOfSpec = u
		}
		if missed != nil && u.Run.Failure == "" && !u.CreatedAt.Before(missed.At) {
			missed = nil
		}
	}
	if lastOfSpec != nil && lastOfSpec.Run.Failure != "" {
		last = lastOfSpec
	}
	if last == nil && in.listed(api.ProblemRunFailed) { // cancelled runs have crowded the failed one out
		in.keep(api.ProblemRunFailed)
	} else if last != nil && last.Run.Failure != "" {
		in.report(api.ProblemRunFailed, "the run %s failed: %s; %s shows its output, and %s tries again",
			last.Key, last.Run.Failure, in.command("logs", w.Name, "--unit", last.Key), in.command("run", w.Name))
	}
	if missed == nil || missed.WorkloadID != w.ID {
		state.MissedRuns.Delete(in, w.Key)
	} else {
		in.report(api.ProblemRunMissed, "%s; %s makes up for it", missed.Message, in.command("run", w.Name))
	}
}
