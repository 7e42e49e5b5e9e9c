package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

func TestOnlyOperatorsSeeWhatACrashingContainerWrote(t *testing.T) {
	z := start(t)
	// It crashes until it has been told to stop, by which time it counts as stuck, and then serves until its probe fails.
	script := "echo hunter2; test -e /shared/calm || exit 3; touch /tmp/ok; " + stay
	mount := `"mounts": [{"scratch": "shared", "path": "/shared"}]`
	probe := `"readiness": {"exec": {"command": ["test", "-e", "/tmp/ok"]},
		"period_seconds": 1, "timeout_seconds": 60, "failure_threshold": 1}`
	z.Apply(workload("web", shell("c", script, mount, probe)+","+shell("helper", stay, mount), `"scratch": {"shared": {"size_mib": 4}}`))
	status := z.WaitWorkload("web", "to stall with its output", func(w api.Workload) bool {
		return w.Status.State == api.WorkloadStalled && strings.Contains(fmt.Sprint(w.Status), "hunter2")
	}).Status
	equal(t, "lines in the reason", strings.Count(status.Reason, "hunter2"), 0)
	for _, command := range [][]string{{"status"}, {"status", "web"}, {"units", "web"}} {
		waitOutput(z, "hunter2", command...)
	}

	key := z.Units("web")[0].Key
	equal(t, "exit code", z.Exec("web", key, "helper", "touch", "/shared/calm").Code, 0)
	z.WaitState("web", api.WorkloadReady)
	equal(t, "exit code", z.Exec("web", key, "c", "rm", "/tmp/ok").Code, 0)
	unready := waitEvent(z, "web", unit.EventUnready)
	equal(t, "the reason", unready.Data.Reason, "container c is not ready: the command test: exit code 1")
	equal(t, "lines in events", strings.Count(fmt.Sprint(z.Events("web")), "hunter2"), 0)
}

// waitOutput runs a command until it prints a text.
func waitOutput(z *lab.Zero, want string, command ...string) {
	z.Eventually(func() error {
		if shown := z.CLI(command...).Stdout; !strings.Contains(shown, want) {
			return fmt.Errorf("zero %s lacks %q:\n%s", command, want, shown)
		}
		return nil
	})
}

// waitEvent gives a workload's first event of a type.
func waitEvent(z *lab.Zero, name string, eventType unit.EventType) (found unit.Event) {
	z.Eventually(func() error {
		events := z.Events(name)
		i := slices.IndexFunc(events, func(e unit.Event) bool { return e.Type == eventType })
		if i < 0 {
			return fmt.Errorf("%s has no event %s", name, eventType)
		}
		found = events[i]
		return nil
	})
	return found
}
