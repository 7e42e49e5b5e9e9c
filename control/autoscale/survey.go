package autoscale

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// sumDemand adds up what nodes report of a workload, and names a node that may see more of it than control knows.
// Finding that node visits the pods of silent ones, so it is left out for a workload that has no unit to lose.
func sumDemand(v state.View, w *state.Workload) (sum link.Demand, unheard string) {
	for name, n := range state.Nodes.All(v) {
		reported := v.DemandsOf(n)
		if reported != nil {
			d := reported.Workloads[w.ID]
			sum.Active, sum.Held = sum.Active || d.Active, sum.Held || d.Held
			sum.Requests, sum.CPU = sum.Requests+max(d.Requests, 0), sum.CPU+max(d.CPU, 0)
			sum.HeldUnits = append(sum.HeldUnits, d.HeldUnits[:min(len(d.HeldUnits), link.MaxHeldUnits)]...)
		}
		if unheard == "" && (reported == nil || reported.Partial) && n.Host != nil && mayFall(w) && maySeeLoad(v, n, w) {
			unheard = name
		}
	}
	return sum, unheard
}

// maySeeLoad reports whether a node runs a workload's pods, or is one where its traffic may start.
func maySeeLoad(v state.View, n *state.Node, w *state.Workload) bool {
	traffic := w.Settings.Autoscale.FollowsTraffic()
	isPublic := func(listen spec.Listen) bool { return listen.Public != nil && !listen.Public.PerUnit }
	isGateway := func(g *record.Grant) bool { return slices.Contains(g.Nodes, n.Name) }
	if traffic && (slices.ContainsFunc(w.Current().Pod.Listens, isPublic) || slices.ContainsFunc(v.GrantsOf(w), isGateway)) {
		return true
	}
	return slices.ContainsFunc(v.UnitsOn(n.Name), func(u *state.Unit) bool {
		calls := func(c spec.Connect) bool {
			return c.Workload == w.Name && cmp.Or(c.Namespace, u.Workload.Namespace) == w.Namespace
		}
		return u.Pod.Live() && (u.WorkloadID == w.ID || traffic && slices.ContainsFunc(u.Content().Pod.Connects, calls))
	})
}

// unitSurvey is what a workload's units mean for its scaling. The fields are as situation and state.Scaling describe them.
type unitSurvey struct {
	protected         int
	unproven, failing bool
	failingKeys       []string
}

func surveyUnits(v state.View, w *state.Workload) (s unitSurvey) {
	replicas, failed := 0, 0
	for _, u := range v.UnitsOf(w) {
		if w.Settings.WakeOnConnect && isFailing(u) && len(s.failingKeys) < link.MaxHeldUnits {
			s.failingKeys = append(s.failingKeys, u.Key)
		}
		if u.Keyed || u.Retiring {
			continue
		}
		replicas++
		if isFailing(u) || u.Stopped != "" {
			failed++
		}
		s.unproven = s.unproven || u.Stopped == "" && !reconcile.Finished(u) && (!u.Pod.Wanted() || !u.Report.Ready)
		if u.Protected() && w.Stateful { // the highest keys go first
			ordinal, _ := strconv.Atoi(u.Key)
			s.protected = max(s.protected, ordinal+1)
		} else if u.Protected() {
			s.protected++
		}
	}
	s.failing = replicas > 0 && failed == replicas
	return s
}

// isFailing reports whether waiting for a unit is unlikely to help.
func isFailing(u *state.Unit) bool {
	switch {
	case u.Stopped != "":
		return u.Stopped == unit.ReasonExpired
	case u.Pod.Wanted():
		return !u.Report.Ready && (u.Report.Stuck || u.Progress.Overdue) || u.Node.Lost() && u.Node.Unbalanced
	}
	return u.Progress.Unplaced.Blocked() || reconcile.Finished(u)
}
