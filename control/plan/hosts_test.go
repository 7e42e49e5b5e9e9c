package plan

import (
	"strings"
	"testing"

	"github.com/zero/zero/schemas/spec"
)

func TestAPlanWarnsWhenReadinessLooksAtAnotherPortThanTheHostNames(t *testing.T) {
	web := spec.Listen{Name: "web", Port: 8080, Public: &spec.Public{HTTP: &spec.PublicHTTP{Hosts: []string{"shop.test"}}}}
	metrics := spec.Listen{Name: "metrics", Port: 9090}
	warnings := func(readiness *spec.Probe, listens ...spec.Listen) string {
		pod := spec.Pod{DefaultReadiness: spec.ReadinessAuto, Listens: listens, Containers: []spec.Container{{Readiness: readiness}}}
		return strings.Join(uncheckedHosts(&pod), "\n")
	}
	if got := warnings(nil, metrics, web); !strings.Contains(got, "once port 9090 accepts, but its host names lead to the port web") {
		t.Errorf("got %q", got)
	}
	if got := warnings(nil, web, metrics) + warnings(nil, metrics) + warnings(&spec.Probe{}, metrics, web); got != "" {
		t.Errorf("got %q, want no warning", got)
	}
}
