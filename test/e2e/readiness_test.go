package e2e

import (
	"strings"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// firstVerdict waits until the unit of a revision is ready, or has failed a check. It must have failed one.
func firstVerdict(t *testing.T, z *lab.Zero, name string, revision int) api.Unit {
	t.Helper()
	unit := z.WaitUnit(name, "to be checked", func(u api.Unit) bool {
		return u.Revision == revision && (u.State == api.UnitReady || strings.Contains(u.Reason, "is not ready"))
	})
	if unit.State == api.UnitReady {
		t.Fatalf("revision %d of %s is ready, though it does not work", revision, name)
	}
	return unit
}

func TestAPodWithNoProbeIsReadyOnlyWhenItWorks(t *testing.T) {
	z := start(t)
	const listens = `"listens": [{"name": "dns", "port": 53, "protocol": "udp"}, {"name": "http", "port": 80}]`
	checked := lab.Busybox(t).With("checked:lab", nil)
	checked.HealthCheck = &image.HealthCheck{Test: []string{"CMD-SHELL", "test -e /tmp/healthy"}}
	z.Push(checked)
	fromChecked := strings.NewReplacer("busybox:lab", "checked:lab").Replace
	z.Apply(fromChecked(workload("checked", shell("c", stay))))

	late := "until test -e /tmp/index.html; do sleep 0.1; done; httpd -h /tmp; " + stay
	old := serve(z, "web", workload("web", shell("c", "echo old >/tmp/index.html; "+late), listens))[0]
	z.Apply(workload("web", shell("c", late), listens))
	next := firstVerdict(t, z, "web", 2)
	contains(t, next.Reason, "TCP port 80", "default_readiness")
	equal(t, "the old pod's page", z.Get(old, 80, "/"), "old\n")
	output(t, z, "web", next, "echo new >/tmp/new; mv /tmp/new /tmp/index.html")
	z.WaitState("web", api.WorkloadReady)
	equal(t, "the new pod's page", z.Get(next, 80, "/"), "new\n")

	unhealthy := firstVerdict(t, z, "checked", 1)
	contains(t, unhealthy.Reason, "exit code 1", "HEALTHCHECK")
	output(t, z, "checked", unhealthy, "touch /tmp/healthy")
	z.WaitState("checked", api.WorkloadReady)

	serve(z, "unchecked", fromChecked(workload("unchecked", shell("c", stay), listens, `"default_readiness": "none"`)))
}
