package pod

import (
	"testing"
	"time"

	"github.com/zero/zero/schemas/unit"
)

func TestAWithdrawalWaitsOnlyForWorkThatControlDidNotKnowOf(t *testing.T) {
	for name, test := range map[string]struct {
		before, after func(*living)
		waits         bool
	}{
		"not busy": {before: func(*living) {}},
		"heard busy": {before: func(l *living) {
			_ = l.say(unit.Busy)
			l.assignment.Lifecycle.AckedEvent = l.Lifecycle.EventLog.Count
			l.turn()
		}},
		"until idle": {func(l *living) { _ = l.say(unit.Busy) }, func(l *living) { _ = l.say(unit.Idle) }, true},
		"until late": {func(l *living) { _ = l.say(unit.Busy) }, func(l *living) { l.pass(time.Second) }, true},
	} {
		l := live()
		test.before(l)
		for _, wait := range []time.Duration{0, 59 * time.Second} {
			l.pass(wait)
			l.Withdrawn(l.assignment.Lifecycle, l.now)
			if waits := l.End == nil; waits != test.waits || waits && !l.Lifecycle.State.Draining {
				t.Fatalf("%s: after %v the pod has the end %+v, and shows %+v", name, wait, l.End, l.Lifecycle.State)
			}
		}
		if test.waits {
			test.after(l)
			if l.End == nil {
				t.Errorf("%s: the pod goes on", name)
			}
		}
	}
}
