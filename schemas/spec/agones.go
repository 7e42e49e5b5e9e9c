package spec

import (
	"cmp"
	"fmt"

	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// The TCP ports of a pod's loopback at which Agones' SDK is served.
const (
	AgonesGRPCPort = 9357
	AgonesHTTPPort = 9358
)

const defaultHealthThreshold = 3

// Health says how often a pod must send the health signal.
type Health struct {
	// PeriodSeconds is the time between checks. A check fails if no signal has come since the last.
	PeriodSeconds int `json:"period_seconds" jsonschema:"minimum=1,maximum=86400"`
	// FailureThreshold is how many checks in a row must fail. Default: 3.
	FailureThreshold int `json:"failure_threshold,omitzero" jsonschema:"maximum=10000"`
	// StartSeconds is how long after a main container's start the first period begins. Default: 0.
	StartSeconds int `json:"start_seconds,omitzero" jsonschema:"maximum=86400"`
}

// ServesAgones reports whether Agones' SDK is served to the pod.
func (p *Pod) ServesAgones() bool { return p.Policy != nil && p.Policy.Agones }

// HealthCheck is the policy's with its defaults, or nil.
func (p *Pod) HealthCheck() *unit.HealthCheck {
	if p.Policy == nil || p.Policy.Health == nil {
		return nil
	}
	check := unit.HealthCheck(*p.Policy.Health)
	check.FailureThreshold = cmp.Or(check.FailureThreshold, defaultHealthThreshold)
	return &check
}

// Published is what the pod has published when it starts.
func (p *Pod) Published() unit.Published {
	if p.Policy == nil {
		return unit.Published{}
	}
	return unit.Published{Counts: p.Counts(), Labels: p.Policy.Labels, Annotations: p.Policy.Annotations}
}

func (c *checker) agones(p *Pod) {
	if fault := CheckPublishedLabels(p.Published()); fault != nil {
		c.fault("pod.policy."+fault.Field, fault.Rule, fault.Message)
	}
	if !p.ServesAgones() {
		return
	}
	for i, listen := range p.Listens {
		if listen.Protocol != UDP && (listen.Port == AgonesGRPCPort || listen.Port == AgonesHTTPPort) {
			c.fault(strict.Index("pod.listens", i)+".port", "reserved",
				fmt.Sprintf("Agones' SDK is served at %d and %d; use another port", AgonesGRPCPort, AgonesHTTPPort))
		}
	}
}
