package faults

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// These are meetings of faults that a short run seldom comes upon.
func TestABusyUnitSurvives(t *testing.T) {
	trustRegistry(t)
	t.Parallel()
	r := start(t, 0, impatient...)
	defer r.tellFailure()
	for _, meeting := range []func(*run, *actor, *lab.Node){aSlowShimWhileContainerdStarts, beingWrittenOff} {
		a := r.some(web)
		meeting(r, a, r.cluster.NodeOf(a.Unit))
		r.must(r.judge(r.protect(a, time.Second, func() error { return nil })))
		_ = r.signal(a, unit.Idle, "") // it may be stopped before it has passed the answer on
		r.await(converges, r.converged)
	}
}

// By default, containerd kills the containers of a shim that takes five seconds to answer it.
func aSlowShimWhileContainerdStarts(r *run, a *actor, n *lab.Node) {
	r.must(r.signal(a, unit.Busy, ""))
	lab.Signal(r.t, a.parent, syscall.SIGSTOP)
	n.Kill(lab.Containerd)
	n.PID(lab.Containerd)
	r.must(r.judge(r.protect(a, 8*time.Second, func() error { return nil })))
	lab.Signal(r.t, a.parent, syscall.SIGCONT)
	r.cluster.WaitNode(n, api.NodeReady)
}

func beingWrittenOff(r *run, a *actor, n *lab.Node) {
	r.cluster.Plug(n, false)
	r.must(r.signal(a, unit.Busy, ""))
	r.cluster.WaitUnits(web, "to have lost "+a.Key, func(units []api.Unit) bool {
		return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.Key == a.Key })
	})
	r.cluster.Plug(n, true)
	r.await(converges, func() error {
		var state unit.State
		if err := a.readJSON("state.json", &state); !errors.Is(err, os.ErrNotExist) && !state.Draining {
			return fmt.Errorf("%v is not told to drain", a)
		}
		return nil
	})
}
