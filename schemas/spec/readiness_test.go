package spec

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatEachContainerWaitsFor(t *testing.T) {
	var (
		plain   = Container{Resolved: &Resolved{}}
		probed  = Container{Readiness: &Probe{Exec: &ExecProbe{Command: []string{"own"}}}, Resolved: &Resolved{}}
		checked = Container{Resolved: &Resolved{HealthCheck: &HealthCheck{Command: []string{"image"}}}}
		both    = Container{Readiness: probed.Readiness, Resolved: checked.Resolved}
		udp     = []Listen{{Port: 53, Protocol: UDP}}
		tcp     = []Listen{udp[0], {Port: 80, Protocol: TCP}, {Port: 81, Protocol: TCP}}
	)
	as := func(role Role, c Container) Container {
		c.Role = role
		return c
	}
	auto := func(listens []Listen, policy *Policy, containers ...Container) Pod {
		return Pod{DefaultReadiness: ReadinessAuto, Listens: listens, Policy: policy, Containers: containers}
	}
	for name, test := range map[string]struct {
		pod    Pod
		want   string
		checks bool
	}{
		"a released revision": {Pod{Listens: tcp, Containers: []Container{plain, checked}}, "- -", false},
		"a released probe":    {Pod{Containers: []Container{probed}}, "own", true},
		"turned off": {
			Pod{DefaultReadiness: ReadinessNone, Listens: tcp, Containers: []Container{plain, checked}}, "- -", false,
		},
		"the first TCP port":    {auto(tcp, nil, as(Init, checked), as(Sidecar, plain), plain), "- - 80", true},
		"UDP alone":             {auto(udp, nil, plain), "-", false},
		"an image's check":      {auto(tcp, nil, as(Sidecar, checked), checked, plain), "image image 80", true},
		"a probe comes first":   {auto(tcp, nil, both, plain), "own -", true},
		"a signal":              {auto(tcp, &Policy{ReadyWhen: ReadyOnSignal}, plain), "-", true},
		"a policy of probes":    {auto(tcp, &Policy{ReadyWhen: ReadyOnProbes}, plain), "80", true},
		"only a sidecar probed": {auto(nil, nil, as(Sidecar, probed), plain), "own -", false},
	} {
		var got []string
		for i := range test.pod.Containers {
			switch probe, port := test.pod.ReadinessProbe(i), test.pod.ReadinessPort(i); {
			case probe != nil && port == 0:
				got = append(got, probe.Exec.Command[0])
			case port != 0:
				got = append(got, fmt.Sprint(port))
			default:
				got = append(got, "-")
			}
		}
		if strings.Join(got, " ") != test.want || test.pod.ChecksReadiness() != test.checks {
			t.Errorf("%s: got %s and %t, want %s and %t", name, got, test.pod.ChecksReadiness(), test.want, test.checks)
		}
	}
}
