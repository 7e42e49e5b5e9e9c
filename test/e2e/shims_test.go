package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/zero/zero/internal/must"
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

// countingShim notes each time that containerd runs the shim's program to start a container.
const countingShim = `#!/bin/sh
case " $* " in *" start "*) echo "$*" >>"$0.starts" ;; esac
exec "$0.real" "$@"
`

// Joining a shim relies on a path through containerd that is meant for sandboxes (runtime/containers/join.go).
// This fails if a new containerd rejects such a request, ignores its address or starts another shim for it.
func TestContainerdJoinsARunningShimWithoutRunningItsProgram(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	bin := filepath.Join(host.Dir, "bin")
	wrapper := filepath.Join(bin, "containerd-shim-runc-v2")
	runScript(t, `cp -rL "$1" "$2"; mv "$3" "$3.real"; printf %s "$4" >"$3"; chmod 755 "$3"`,
		filepath.Dir(lab.Program(t)), bin, wrapper, countingShim)
	z := lab.Start(t, lab.Options{Host: host, Program: filepath.Join(bin, "zero")})
	z.Push(lab.Busybox(t))
	starts := func() int { return bytes.Count(must.Get(os.ReadFile(wrapper+".starts")), []byte("\n")) }

	serve(z, "app", workload("app", shell("app", "exec sleep 77004")))
	equal(t, "runs of the program for the first container", starts(), 1)
	shim := processOf(z, "77004").Parent

	// The agent lets containerd run the program if the shim does not accept a connection at once, so one join is enough.
	const podsPerShim = 8
	z.Scale("app", podsPerShim)
	z.WaitState("app", api.WorkloadReady)
	processes := z.PodProcesses()
	equal(t, "the pods' processes", len(processes), podsPerShim)
	for _, process := range processes {
		equal(t, "the shim", process.Parent, shim)
	}
	if starts() >= podsPerShim {
		t.Errorf("containerd ran the shim's program %d times for %d containers", starts(), podsPerShim)
	}
}
