package problems

import (
	"cmp"
	"strings"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

var nodes = source{kind: "node", triggers: nodeTriggers, inspect: inspectNode}

func nodeTriggers(v state.View, changes db.Changes, wake func(string, time.Duration)) {
	wakeChanged(state.Nodes)(v, changes, wake)
	if state.RoutesToggled(v, changes) { // an agent that is too old for host names does not report that
		for node := range v.IngressGaps() {
			wake(node, soon)
		}
	}
}

func inspectNode(in *inspection, name string) {
	n := state.Nodes.Get(in, name)
	if n == nil {
		return
	}
	in.name = name
	shown := status.Node(in.View, n)
	switch {
	case n.Connected():
		reportWarnings(in, shown.Host.Warnings)
		return
	case n.Draining && n.Reserved.Pods == 0: // it was drained in order to be turned off
		return
	case n.Lost():
		in.report(api.ProblemNodeSilent, "%s", cmp.Or(n.Session.Refused, shown.Reason))
	}
	in.keep(api.ProblemNodeSilent, api.ProblemDiskFilling, api.ProblemMeshDown, api.ProblemHostsNotServed, api.ProblemNodeWarning)
}

// reportWarnings gives the grave ones codes of their own, so that a mild one that lasts does not hide their start.
func reportWarnings(in *inspection, warnings []string) {
	var others []string
	for _, warning := range warnings {
		switch {
		case strings.Contains(warning, link.DiskNearlyFull):
			in.report(api.ProblemDiskFilling, "%s", warning)
		case strings.Contains(warning, link.MeshCarriesNothing):
			in.report(api.ProblemMeshDown, "%s", warning)
		case strings.HasPrefix(warning, link.HostsNotServed):
			in.report(api.ProblemHostsNotServed, "%s", warning)
		default:
			others = append(others, warning)
		}
	}
	if len(others) > 0 {
		in.report(api.ProblemNodeWarning, "%s", strings.Join(others, "; also, "))
	}
}
