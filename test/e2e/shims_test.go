package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestAShimServesThoseThatJoinedItAndEndsWithTheLast(t *testing.T) {
	z := start(t)
	state := func(pattern string) []string {
		found, _ := filepath.Glob(z.Host.Path("/run/zero/*/containerd/" + pattern))
		return found
	}
	startUnit := func(key string) {
		lab.Call(z, api.StartUnit, lab.At("app", key), api.UnitStart{WaitSeconds: 60})
		z.WaitKey("app", key, "ready", inState(api.UnitReady))
	}
	founder := serve(z, "app", workload("app", shell("app", "exec sleep 77003")))[0]
	shim := processOf(z, "77003").Parent
	startUnit("early")
	z.Scale("app", 0)
	z.WaitUnits("app", "to lose "+founder.Key, func(units []api.Unit) bool { return len(units) == 1 })
	early := processOf(z, "77003")

	z.Kill(lab.Containerd)
	proveAlive(z, "after")
	z.Delete("after")
	equal(t, "the process after containerd's restart", processOf(z, "77003").PID, early.PID)
	startUnit("late")
	for _, process := range z.PodProcesses() {
		equal(t, "the shim", process.Parent, shim)
	}
	if len(state("io.containerd.runtime.*/zero/*/sandbox")) == 0 { // on a slow machine one may have gone the long way
		t.Error("no container was given its shim's address")
	}

	z.Delete("app")
	z.Eventually(func() error {
		for _, process := range lab.Processes(z.Host) {
			if process.PID == shim {
				return fmt.Errorf("the shim goes on: %v", process.Args)
			}
		}
		return nil
	})
	// A shim that outlives its first container no longer knows where its socket is. A new agent sweeps at once.
	z.Kill(lab.Agent)
	z.Eventually(func() error {
		if sockets := state("s/*"); len(sockets) > 0 {
			return fmt.Errorf("sockets are left: %v", sockets)
		}
		return nil
	})
}
