package link

import (
	"testing"

	"github.com/zero/zero/schemas/spec"
)

func TestUnsupportedFieldNamesWhatAnOlderAgentWouldIgnore(t *testing.T) {
	for want, container := range map[string]spec.Container{
		"": {Readiness: &spec.Probe{PeriodSeconds: 5}},
		"pod.containers[1].readiness.start_seconds": {Readiness: &spec.Probe{StartSeconds: 1}},
		"pod.containers[1].liveness.start_seconds":  {Liveness: &spec.Probe{StartSeconds: 1}},
	} {
		pod := spec.Pod{Containers: []spec.Container{{}, container}}
		if got := UnsupportedField(pod, 1); got != want {
			t.Errorf("protocol 1: got %q, want %q", got, want)
		}
		if got := UnsupportedField(pod, Protocol); got != "" {
			t.Errorf("this release's agent is said to ignore %s", got)
		}
	}
}
