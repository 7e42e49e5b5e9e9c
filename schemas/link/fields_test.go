package link

import (
	"testing"

	"github.com/zero/zero/schemas/spec"
)

func TestUnsupportedFieldNamesWhatAnOlderAgentWouldIgnore(t *testing.T) {
	for want, container := range map[string]spec.Container{
		"": {Readiness: &spec.Probe{PeriodSeconds: 5}},
		"pod.containers[1].readiness.start_seconds":    {Readiness: &spec.Probe{StartSeconds: 1}},
		"pod.containers[1].liveness.start_seconds":     {Liveness: &spec.Probe{StartSeconds: 1}},
		"pod.containers[1].expand_secrets":             {ExpandSecrets: true},
		"pod.containers[1].allow_setuid":               {AllowSetuid: true},
		"pod.containers[1].limits.open_files":          {Limits: spec.Limits{OpenFiles: 64}},
		"pod.containers[1].limits.memory_reserved_mib": {Limits: spec.Limits{MemoryReservedMiB: 64}},
		"pod.containers[1].limits.cpu_reserved":        {Limits: spec.Limits{CPUReserved: 1}},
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

func TestAnAgentOfProtocolOneGetsDefaultReadinessAsProbes(t *testing.T) {
	pod := spec.Pod{DefaultReadiness: spec.ReadinessAuto, Listens: []spec.Listen{{Port: 80}}, Containers: []spec.Container{
		{}, {Resolved: &spec.Resolved{HealthCheck: &spec.HealthCheck{Command: []string{"check"}}}},
	}}
	sent := PodForProtocol(pod, 1).Containers
	if sent[0].Readiness.TCP.Port.Number != 80 || sent[1].Readiness.Exec.Command[0] != "check" {
		t.Errorf("it gets %+v and %+v", sent[0].Readiness, sent[1].Readiness)
	}
	if pod.Containers[0].Readiness != nil || PodForProtocol(pod, Protocol).Containers[0].Readiness != nil {
		t.Error("the stored pod has changed, or a present agent gets a probe")
	}
}

func TestAnAgentOfProtocolOneIsNotGivenHostnames(t *testing.T) {
	pod := spec.Pod{Hostnames: []string{"db"}}
	if old, present := UnsupportedField(pod, 1), UnsupportedField(pod, Protocol); old != "pod.hostnames" || present != "" {
		t.Errorf("protocol 1 lacks %q, and the present one %q", old, present)
	}
}

func TestAnAgentOfProtocolOneIsGivenNoSandboxThatItWouldOpenWider(t *testing.T) {
	for want, pod := range map[string]spec.Pod{
		"":                      {Connects: []spec.Connect{{Internet: true}, {CIDR: "10.0.0.0/8", Ports: []spec.Port{{Port: 443}}}}},
		"pod.connects[0].ports": {Connects: []spec.Connect{{Internet: true, Ports: []spec.Port{{Port: 443}}}}},
		"pod.connects[0].host":  {Connects: []spec.Connect{{Host: "a.test"}}},
		"pod.nested":            {Nested: true},
		"pod.per_unit":          {PerUnit: &spec.PerUnit{}},
	} {
		if old, present := UnsupportedField(pod, 1), UnsupportedField(pod, Protocol); old != want || present != "" {
			t.Errorf("protocol 1 lacks %q and the present one %q, want %q and nothing", old, present, want)
		}
	}
}
