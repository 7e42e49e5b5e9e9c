package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// cutShortRunc dies where runc does when containerd is killed: it has let the program go, and has recorded nothing.
const cutShortRunc = `#!/bin/sh
for id; do :; done
case " $* " in *" start "*) if mkdir "$0.once"; then cat "$2/$id/exec.fifo"; exit 1; fi;; esac
exec runc "$@"
`

// startWithRuntime has a script stand in for the OCI runtime, and gives its path.
func startWithRuntime(t *testing.T, script string) (*lab.Zero, string) {
	host := lab.NewHost(t)
	runtime := filepath.Join(host.Dir, "runc")
	runScript(t, `printf %s "$1" >"$2"; chmod 755 "$2"`, script, runtime) // a file that this process wrote could be busy in a fork
	z := lab.Start(t, lab.Options{Host: host, Flags: []string{"--oci-runtime", runtime}})
	z.Push(lab.Busybox(t))
	return z, runtime
}

func TestAStartThatIsCutShortStillCounts(t *testing.T) {
	t.Parallel()
	z, runtime := startWithRuntime(t, cutShortRunc)
	z.Apply(with(workload("job", shell("c", "until [ -e /tmp/go ]; do sleep 0.1; done; exit 7")), `"kind": "job"`))
	run := z.WaitUnit("job", "to run", func(u api.Unit) bool { return u.State == api.UnitReady })
	if _, err := os.Stat(runtime + ".once"); err != nil {
		t.Fatalf("no start was cut short: %v", err)
	}
	z.Exec("job", run.Key, "", "touch", "/tmp/go")
	equal(t, "exit code", *z.WaitState("job", api.WorkloadFailed)[0].Run.ExitCode, 7)
}
