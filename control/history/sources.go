package history

import (
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// Selection names the logs that are wanted. An empty Unit means all, and an empty Container each pod's first main one.
type Selection struct {
	Namespace, Workload, Unit, Container string
	// Access wants the access log in place of the pods' logs.
	Access bool
}

// Sources lists the nodes that may have logs. For a name that no workload has now, those are the logs of the last that had it.
func Sources(view state.View, want Selection) (api.LogSources, error) {
	namespace, err := view.Namespace(want.Namespace)
	if err != nil {
		return api.LogSources{}, err
	}
	var list api.LogSources
	var units []*state.Unit
	earlier := view.LogNodesOf(namespace, want.Workload)
	w, absent := view.Workload(want.Namespace, want.Workload)
	switch {
	case absent == nil && want.Access:
		list = selectAccessLog(w)
	case absent == nil:
		list, units = selectUnits(view, w, want)
	case len(earlier) == 0:
		return list, absent
	default:
		last := slices.MaxFunc(earlier, func(a, b *record.LogNode) int { return a.LeftAt.Compare(b.LeftAt) })
		list = api.LogSources{WorkloadID: last.WorkloadID, Finished: true, IfEmpty: api.AsError(absent)}
	}
	if want.Access {
		list.Sources = servingNodes(view)
		return list, nil
	}
	listed := map[api.LogSource]bool{}
	for _, u := range units {
		if u.Pod == nil {
			continue
		}
		list.Running = list.Running || u.Pod.Live() && !u.Node.Lost()
		source := api.LogSource{Node: u.Pod.Node, Current: true}
		if !keepsLogs(u.Node) {
			source.Pod = u.Pod.ID
		}
		if !listed[source] {
			listed[source], list.Sources = true, append(list.Sources, source)
		}
	}
	var firstPodAt time.Time
	if want.Unit != "" && len(units) > 0 && !w.Stateful && !units[0].Keyed { // no earlier unit has had its key
		firstPodAt = units[0].CreatedAt
	}
	for _, node := range earlier {
		if node.WorkloadID == list.WorkloadID && !node.LeftAt.Before(firstPodAt) && keepsLogs(state.Nodes.Get(view, node.Node)) &&
			!listed[api.LogSource{Node: node.Node, Current: true}] {
			list.Sources = append(list.Sources, api.LogSource{Node: node.Node})
		}
	}
	return list, nil
}

// selectAccessLog says whether more lines are to come. Those from before the log was turned off can still be read.
func selectAccessLog(w *state.Workload) api.LogSources {
	list := api.LogSources{WorkloadID: w.ID}
	if !slices.ContainsFunc(w.Current().Pod.Listens, func(l spec.Listen) bool { return l.HTTP() != nil && l.HTTP().AccessLog }) {
		list.Finished, list.IfEmpty = true, api.Errorf(api.Conflict,
			`%s has no access log; set "access_log": true in the public.http of one of its listens`, w.Name)
	}
	return list
}

// servingNodes lists the nodes that serve host names, whichever pods they run.
func servingNodes(view state.View) (sources []api.LogSource) {
	for name, n := range state.Nodes.All(view) {
		if n.Protocol >= link.ProtocolIngress {
			sources = append(sources, api.LogSource{Node: name, Current: !n.Lost()})
		}
	}
	return sources
}

func keepsLogs(n *state.Node) bool { return n != nil && n.Protocol >= link.ProtocolKeepingLogs }

// selectUnits gives the units that are asked for, and what they say of the output that is still to come.
func selectUnits(view state.View, w *state.Workload, want Selection) (list api.LogSources, units []*state.Unit) {
	list.WorkloadID = w.ID
	if want.Unit == "" {
		units = view.UnitsOf(w)
	} else if u := view.FindUnit(w, want.Unit); u != nil {
		units = append(units, u)
	}
	list.Finished = len(units) > 0 && !slices.ContainsFunc(units, func(u *state.Unit) bool {
		shown := status.Unit(view, u).State
		return shown != api.UnitSucceeded && shown != api.UnitFailed && (shown != api.UnitStopped || want.Unit == "")
	})
	switch names := containerNames(w); {
	case want.Unit != "" && len(units) == 0:
		list.Finished, list.IfEmpty = true, api.Errorf(api.NotFound,
			"%s has no unit %.80q, and no node has logs of one; `zero status %[1]s` shows its units and those that ended last",
			w.Name, want.Unit)
	case want.Container != "" && !slices.Contains(names, want.Container):
		list.Finished, list.IfEmpty = true, api.Errorf(api.NotFound,
			"%s has no container %.80q; it has %s", w.Name, want.Container, strict.List(names, "and"))
	case len(units) == 0:
		list.IfEmpty = api.Errorf(api.Conflict, "%s has no units, and no node has logs of any; see `zero status %[1]s`", w.Name)
	case !slices.ContainsFunc(units, func(u *state.Unit) bool { return u.Pod != nil }):
		newest := status.Unit(view, units[len(units)-1])
		list.IfEmpty = api.Errorf(api.Conflict, "%s has no pod: unit %s is %s",
			w.Name, newest.Key, strings.TrimSuffix(string(newest.State)+": "+newest.Reason, ": "))
	}
	return list, units
}

// containerNames lists those of the revisions in use.
func containerNames(w *state.Workload) (names []string) {
	for _, content := range w.Contents {
		for _, c := range content.Pod.Containers {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
