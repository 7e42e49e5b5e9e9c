package pod

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// CheckHealth ends a pod whose health signals have stopped. It gives the time of the next check, if there is one.
func (p *Pod) CheckHealth(now lifecycle.Now) (again time.Time) {
	check := p.Spec.HealthCheck()
	runs := func(i int) bool { return p.Containers[i].Step == Running }
	if check == nil || p.End != nil || !slices.ContainsFunc(p.inRole(spec.Main), runs) {
		p.Lifecycle.Health = lifecycle.HealthState{}
		return again
	}
	wait, failed := p.Lifecycle.Health.Check(*check, now)
	if !failed {
		return now.Wall.Add(wait)
	}
	p.Lifecycle.HealthFailed(now.Wall)
	p.End = &End{Phase: link.Stopped, Cause: unit.ReasonUnhealthy, Reason: fmt.Sprintf(
		"it sent no health signal for %d s; send one in each period, or change pod.policy.health",
		check.PeriodSeconds*check.FailureThreshold)}
	return again
}
