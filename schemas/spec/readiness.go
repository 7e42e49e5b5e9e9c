package spec

import "slices"

// DefaultReadiness says what a container with no readiness probe waits for. The zero value means the same as ReadinessNone.
type DefaultReadiness string

// The kinds of default readiness.
const (
	ReadinessAuto DefaultReadiness = "auto"
	ReadinessNone DefaultReadiness = "none"
)

// HealthCheck is an image's HEALTHCHECK, with Docker's defaults filled in.
type HealthCheck struct {
	// Command is the program and its arguments, with the image's shell in front where the check is a shell command.
	Command []string `json:"command" jsonschema:"minItems=1,maxItems=1024"`
	// PeriodSeconds is its interval.
	PeriodSeconds int `json:"period_seconds" jsonschema:"minimum=1,maximum=86400"`
	// TimeoutSeconds is its timeout.
	TimeoutSeconds int `json:"timeout_seconds" jsonschema:"minimum=1,maximum=3600"`
	// FailureThreshold is its retries.
	FailureThreshold int `json:"failure_threshold" jsonschema:"minimum=1,maximum=10000"`
	// StartSeconds is its start period.
	StartSeconds int `json:"start_seconds,omitzero" jsonschema:"maximum=86400"`
}

// IsMain reports whether the container is a main one, before or after planning has written its role.
func (c *Container) IsMain() bool { return c.Role != Init && c.Role != Sidecar }

// WaitsForSignal reports whether the pod is ready only once it has sent the ready signal.
func (p *Pod) WaitsForSignal() bool { return p.Policy != nil && p.Policy.ReadyWhen != ReadyOnProbes }

// ReadinessProbe gives the probe that decides a container's readiness: its own, its image's HEALTHCHECK, or nil.
func (p *Pod) ReadinessProbe(container int) *Probe {
	c := &p.Containers[container]
	if c.Readiness != nil || p.DefaultReadiness != ReadinessAuto || c.Role == Init || c.Resolved == nil || c.Resolved.HealthCheck == nil {
		return c.Readiness
	}
	check := c.Resolved.HealthCheck
	return &Probe{
		Exec:          &ExecProbe{Command: check.Command},
		PeriodSeconds: check.PeriodSeconds, TimeoutSeconds: check.TimeoutSeconds,
		FailureThreshold: check.FailureThreshold, StartSeconds: check.StartSeconds,
	}
}

// ReadinessPort gives the TCP port that must accept a connection before a container is ready, or 0. A main container
// with no probe has one, unless the spec has said in another way when the pod is ready.
func (p *Pod) ReadinessPort(container int) int {
	if p.DefaultReadiness != ReadinessAuto || !p.Containers[container].IsMain() || p.ReadinessProbe(container) != nil {
		return 0
	}
	if p.WaitsForSignal() || slices.ContainsFunc(p.Containers, func(c Container) bool { return c.IsMain() && c.Readiness != nil }) {
		return 0
	}
	return p.FirstTCPPort()
}

// FirstTCPPort gives the number of the first TCP entry of listens that has one, or 0. It may be LeasedPort.
func (p *Pod) FirstTCPPort() int {
	for _, listen := range p.Listens {
		if listen.Protocol != UDP && listen.Port != AnyPort {
			return int(listen.Port)
		}
	}
	return 0
}

// ChecksReadiness reports whether anything keeps the pod unready when its main containers run but do not work.
// A sidecar's probe does not: it has passed before they start.
func (p *Pod) ChecksReadiness() bool {
	for i := range p.Containers {
		if p.Containers[i].IsMain() && (p.ReadinessProbe(i) != nil || p.ReadinessPort(i) != 0) {
			return true
		}
	}
	return p.WaitsForSignal()
}
