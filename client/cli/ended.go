package cli

import (
	"fmt"

	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/schemas/api"
)

// mostEndedShown keeps the present units in view.
const mostEndedShown = 5

// showEnded lists the pods that left a workload last, with those that failed first.
func (a *app) showEnded(workload string, ended []api.EndedPod) {
	if len(ended) == 0 {
		return
	}
	var failed, others []api.EndedPod
	for _, pod := range ended {
		if pod.Failed {
			failed = append(failed, pod)
		} else {
			others = append(others, pod)
		}
	}
	shown := append(failed, others...)[:min(len(ended), mostEndedShown)]
	a.out.write("\n")
	a.out.say(bold, "Ended lately; %s has the rest:", a.hint("logs", workload, "--unit", shown[0].Unit))
	for _, pod := range shown {
		look := plain
		if pod.Failed {
			look = red
		}
		a.out.say(look, "  %s", joined(": ", fmt.Sprintf("%s, revision %d, on %s, %s", pod.Unit, pod.Revision, pod.Node, ago(pod.EndedAt)),
			wording.Ending(pod)))
		if pod.Exit != nil {
			wording.LastLines(a.out, pod.Exit)
		}
	}
}
