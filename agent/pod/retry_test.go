package pod

import (
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func TestActionsThatFailInTurnEachBackOff(t *testing.T) {
	p, tries := podOf(spec.RestartAlways, spec.Main, spec.Main), map[int]int{}
	for now := epoch; now.Before(epoch.Add(10 * time.Second)); {
		action, wake := p.Next(now, 1)
		p.Begin(action, now)
		switch action.Verb {
		case None:
			now = wake
		case Create:
			tries[action.Container]++
			if tries[action.Container] > 4 {
				t.Fatalf("%d tries of %v in %v", tries[action.Container], action, now.Sub(epoch))
			}
			p.Failed(action, "the disk is full", now)
		default:
			p.Did(action, now)
		}
	}
	if status := p.Status(); tries[0] != 4 || tries[1] != 4 || !status.Stuck || status.Reason != "the disk is full" {
		t.Errorf("want tries at 0, 1, 3 and 7 s, and a stuck pod; got %v and %+v", tries, status)
	}
}

func TestARetryStateEndsWithItsRun(t *testing.T) {
	p := podOf(spec.RestartAlways, spec.Main)
	settle(&p, epoch)
	p.LivenessFailed(0, "status 500")
	p.Failed(Action{Signal, 0}, "cannot signal", epoch)
	p.Exited(0, api.Exit{Code: 1, At: epoch})
	settle(&p, settle(&p, epoch))
	p.Probed(0, "")
	if status := p.Status(); !status.Ready || strings.Contains(status.Reason, "cannot signal") {
		t.Errorf("the next run has the last one's setback: %+v", status)
	}
}
