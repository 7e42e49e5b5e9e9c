package routing

import (
	"reflect"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// scaling is what nodes do for a workload's autoscale and wake_on_connect. The fields are as link.Service and link.Policy describe them.
type scaling struct {
	wakes, wakesUnits, closing bool
	measured, measuresCPU      bool
	failingUnits               []string
}

func (t *Table) scalingOf(w *state.Workload) scaling {
	if w.Suspended || w.Deleting {
		return scaling{}
	}
	autoscale, progress := w.Settings.Autoscale, t.state.ScalingOf(w)
	return scaling{
		wakes: autoscale.Sleeps() && !progress.Failing, wakesUnits: w.Settings.WakeOnConnect, failingUnits: progress.FailingUnits,
		measured: autoscale.FollowsTraffic(), measuresCPU: autoscale.FollowsCPU(), closing: !progress.Timers.ClosingSince.IsZero(),
	}
}

func (s scaling) equal(other scaling) bool { return reflect.DeepEqual(s, other) }

func (s scaling) describe(shown *link.Service) {
	shown.Wakes, shown.WakesUnits, shown.FailingUnits = s.wakes, s.wakesUnits, s.failingUnits
	shown.Measured, shown.Closing = s.measured, s.closing
}

// wakesByHost reports whether any node may get a request for one of the service's stopped units.
func (s *service) wakesByHost() bool {
	return s.shown != nil && s.shown.WakesUnits &&
		slices.ContainsFunc(s.shown.Ports, func(port link.ServicePort) bool { return port.HTTP != nil && port.HTTP.PerUnit })
}
