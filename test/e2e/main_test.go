// Package e2e tests whole Zeros, on real containerd and the real kernel, with programs from Debian's packages.
package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// start gives a test a Zero of its own that has busybox:lab, and lets it run beside others.
func start(t *testing.T, flags ...string) *lab.Zero {
	t.Helper()
	t.Parallel()
	z := lab.Start(t, lab.Options{Flags: flags})
	z.Push(lab.Busybox(t))
	return z
}

// stay is the end of a script that runs until its stop signal.
const stay = `trap 'exit 0' TERM; while :; do sleep 1000 & wait; done`

// shell is a busybox container that runs a script. More holds further members, each as JSON text.
func shell(name, script string, more ...string) string {
	quoted, _ := json.Marshal(script)
	return object(fmt.Sprintf(`"name": %q, "image": "busybox:lab", "command": ["sh", "-c", %s]`, name, quoted), more...)
}

// workload is a spec whose pod has these containers and further members.
func workload(name, containers string, more ...string) string {
	return fmt.Sprintf(`{"name": %q, "pod": %s}`, name, object(`"containers": [`+containers+`]`, more...))
}

// with adds members to the top level of a spec.
func with(spec string, more ...string) string { return object(spec[1:len(spec)-1], more...) }

func object(first string, more ...string) string {
	return "{" + strings.Join(append([]string{first}, more...), ", ") + "}"
}

// serve applies a spec and waits until its units are ready.
func serve(z *lab.Zero, name, spec string) []api.Unit {
	z.Apply(spec)
	return z.WaitState(name, api.WorkloadReady)
}

// output runs a script in a unit's first main container, and gives what it printed. It must succeed.
func output(t *testing.T, z *lab.Zero, name string, unit api.Unit, script string) string {
	t.Helper()
	result := z.Exec(name, unit.Key, "", "sh", "-ec", script)
	if result.Code != 0 {
		t.Fatalf("%s: %+v", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// execToExit runs a script that makes its container end, perhaps before the script's own result is known.
func execToExit(z *lab.Zero, name string, unit api.Unit, container, script string) {
	z.CLI("exec", name, "--unit", unit.Key, "--container", container, "--", "sh", "-c", script)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// lastExit waits until a unit's first container has exited and been examined.
func lastExit(z *lab.Zero, name string) api.Exit {
	return *z.WaitUnit(name, "to have exited", func(u api.Unit) bool {
		return len(u.Containers) > 0 && u.Containers[0].LastExit != nil &&
			(u.Containers[0].State != api.ContainerExited || u.State == api.UnitFailed || u.State == api.UnitSucceeded)
	}).Containers[0].LastExit
}
