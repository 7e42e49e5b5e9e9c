package cli

import (
	"fmt"
	"strings"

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
		how := pod.Reason
		if pod.Exit != nil {
			how = pod.Container + " " + exitNote(pod.Exit)
			if !strings.Contains(how, fmt.Sprint("code ", pod.Exit.Code)) && pod.Exit.Code != api.ExitUnknown {
				how += fmt.Sprintf(", code %d", pod.Exit.Code)
			}
			if strings.HasPrefix(pod.Reason, "stopped") {
				how = pod.Reason + "; " + how
			}
		}
		a.out.say(look, "  %s", joined(": ", fmt.Sprintf("%s, revision %d, on %s, %s", pod.Unit, pod.Revision, pod.Node, ago(pod.EndedAt)),
			how))
		if pod.Exit != nil {
			showLastLines(a.out, pod.Exit)
		}
	}
}

func showLastLines(s *screen, exit *api.Exit) {
	for _, line := range exit.Log {
		s.say(faint, "    | %s", strings.TrimSuffix(safeOutput(line+"\n"), "\n"))
	}
}
