package link

import (
	"maps"
	"slices"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// laterContainerFields lists the fields of a container that agents act on only from some protocol on.
var laterContainerFields = []struct {
	name     string
	protocol int
	isSet    func(c *spec.Container) bool
}{
	{"readiness.start_seconds", 2, func(c *spec.Container) bool { return c.Readiness != nil && c.Readiness.StartSeconds != 0 }},
	{"liveness.start_seconds", 2, func(c *spec.Container) bool { return c.Liveness != nil && c.Liveness.StartSeconds != 0 }},
	{"resolved.by_architecture", 2, func(c *spec.Container) bool { return c.Resolved != nil && len(c.Resolved.ByArchitecture) > 0 }},
	{"env with a port", 2, func(c *spec.Container) bool {
		isPort := func(value spec.EnvValue) bool { return value.From != nil && value.From.Port != "" }
		return slices.ContainsFunc(slices.Collect(maps.Values(c.Env)), isPort)
	}},
	{"expand_secrets", 2, func(c *spec.Container) bool { return c.ExpandSecrets }},
	{"root", 2, func(c *spec.Container) bool { return c.Root != nil }},
	{"allow_setuid", 2, func(c *spec.Container) bool { return c.AllowSetuid }},
	{"mounts with a workload or read_only", 2, func(c *spec.Container) bool {
		return slices.ContainsFunc(c.Mounts, func(m spec.Mount) bool { return m.Workload != "" || m.ReadOnly })
	}},
	{"limits.memory_reserved_mib", 2, func(c *spec.Container) bool { return c.Limits.MemoryReservedMiB != 0 }},
	{"limits.cpu_reserved", 2, func(c *spec.Container) bool { return c.Limits.CPUReserved != 0 }},
	{"limits.open_files", 2, func(c *spec.Container) bool { return c.Limits.OpenFiles != 0 }},
}

// UnsupportedField names the first field of a pod that an agent of a protocol would silently ignore, or gives "".
// It leaves out those that PodForProtocol can put in the agent's terms.
func UnsupportedField(pod spec.Pod, protocol int) string {
	if protocol < 2 && pod.HasSharedVolume() {
		return "a shared volume in pod.volumes"
	}
	if protocol < 2 && len(pod.Hostnames) > 0 {
		return "pod.hostnames"
	}
	if field := sandboxField(pod); protocol < ProtocolSandboxes && field != "" {
		return field
	}
	for i, listen := range pod.Listens {
		switch {
		case protocol >= 2:
		case listen.Port == spec.LeasedPort:
			return strict.Index("pod.listens", i) + `.port "leased"`
		case listen.IsLeased() && !listen.TakesLease():
			return strict.Index("pod.listens", i) + ".public.same_port_as"
		}
	}
	if field := policyField(pod.Policy); protocol < 2 && field != "" {
		return "pod.policy." + field
	}
	if protocol < 2 && !pod.Counts().None() {
		return "a counter or list in pod.policy"
	}
	for i := range pod.Containers {
		for _, field := range laterContainerFields {
			if protocol < field.protocol && field.isSet(&pod.Containers[i]) {
				return strict.Index("pod.containers", i) + "." + field.name
			}
		}
	}
	if protocol >= ProtocolAnyPort {
		return ""
	}
	if i := pod.AnyListen(); i >= 0 {
		return strict.Index("pod.listens", i) + `.port "any"`
	}
	if i := slices.IndexFunc(pod.Connects, func(c spec.Connect) bool { return len(c.As) > 0 }); i >= 0 {
		return strict.Index("pod.connects", i) + ".as"
	}
	return ""
}

// policyField names the first field of a policy, besides its counters and lists, that protocol 1 lacks, or gives "".
func policyField(policy *spec.Policy) string {
	switch {
	case policy == nil:
	case policy.Agones:
		return "agones"
	case policy.Health != nil:
		return "health"
	case len(policy.Labels) > 0:
		return "labels"
	case len(policy.Annotations) > 0:
		return "annotations"
	}
	return ""
}

// sandboxField names the first field of a pod that needs ProtocolSandboxes, or gives "".
func sandboxField(pod spec.Pod) string {
	if pod.Nested {
		return "pod.nested"
	}
	if pod.PerUnit != nil {
		return "pod.per_unit"
	}
	for i, connect := range pod.Connects {
		if connect.Host != "" {
			return strict.Index("pod.connects", i) + ".host"
		}
		if connect.Internet && len(connect.Ports) > 0 {
			return strict.Index("pod.connects", i) + ".ports"
		}
	}
	return ""
}

// PodForProtocol gives a pod as an agent of a protocol must be sent it. Protocol 1 has no default readiness, so it gets probes instead.
func PodForProtocol(pod spec.Pod, protocol int) spec.Pod {
	if protocol >= 2 {
		return pod
	}
	pod.Listens = slices.Clone(pod.Listens)
	for i, listen := range pod.Listens {
		if listen.HTTP() != nil { // it would tell the pod of a public port 0
			pod.Listens[i].Public = nil
		}
	}
	if pod.DefaultReadiness != spec.ReadinessAuto {
		return pod
	}
	sent := pod
	sent.Containers = slices.Clone(pod.Containers)
	for i := range sent.Containers {
		sent.Containers[i].Readiness = pod.ReadinessProbe(i)
		if port := pod.ReadinessPort(i); port != 0 {
			// The port counts only until it first accepts, and the largest period and threshold come closest to that.
			sent.Containers[i].Readiness = &spec.Probe{
				TCP: &spec.TCPProbe{Port: spec.PortRef{Number: port}}, PeriodSeconds: 86400, TimeoutSeconds: 2, FailureThreshold: 10000,
			}
		}
	}
	return sent
}
