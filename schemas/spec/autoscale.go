package spec

import (
	"fmt"

	"github.com/zero/zero/schemas/strict"
)

// Autoscale has a service's number of units follow its load. It has one of requests and cpu.
type Autoscale struct {
	// Min is the fewest units. With 0 the service sleeps when it is idle, and a request or a TCP connection wakes it.
	Min int `json:"min" jsonschema:"maximum=100000"`
	// Max is the most units, besides a rollout's surge.
	Max int `json:"max" jsonschema:"minimum=1,maximum=100000"`
	// Requests is how many a unit should have in flight. A connection that does not pass ingress counts as one. Default: 100.
	Requests int `json:"requests,omitzero" jsonschema:"maximum=1000000"`
	// CPU is the share of its limit that a unit should use, such as 0.7.
	CPU float64 `json:"cpu,omitzero" jsonschema:"minimum=0.05,maximum=0.95"`
	// IdleSeconds is how long a service with a min of 0 stays awake after its last request or connection. Default: 300.
	IdleSeconds int `json:"idle_seconds,omitzero" jsonschema:"maximum=31536000"`
}

// Sleeps reports whether the service may have no units until a caller wakes it. It is false of nil.
func (a *Autoscale) Sleeps() bool { return a != nil && a.Min == 0 }

// FollowsCPU is false of nil.
func (a *Autoscale) FollowsCPU() bool { return a != nil && a.CPU != 0 }

// FollowsTraffic reports whether requests and connections must be counted. It is false of nil.
func (a *Autoscale) FollowsTraffic() bool { return a != nil && (a.Min == 0 || a.CPU == 0) }

// Clamp brings a number of units between min and max.
func (a *Autoscale) Clamp(units int) int { return min(max(units, a.Min), a.Max) }

func (c *checker) scaling(s *Settings) {
	c.onlyFor("settings.autoscale", s.Autoscale != nil, Service)
	c.onlyFor("settings.wake_on_connect", s.WakeOnConnect, Service)
	if s.WakeOnConnect && len(c.spec.Pod.Listens) == 0 {
		c.fault("settings.wake_on_connect", "reference", "nothing can connect to a pod without listens; add its port to pod.listens")
	}
	a := s.Autoscale
	if a == nil {
		return
	}
	const field = "settings.autoscale"
	if s.Replicas != nil || s.Pool != nil {
		c.fault(field, strict.RuleOneOf, "a service has one of replicas, pool and autoscale; remove the others",
			"replicas", "pool", "autoscale")
	}
	if s.StopAfterIdleSeconds != 0 {
		c.fault("settings.stop_after_idle_seconds", "exclusive",
			"would stop the units that autoscale counts on; remove this, and set autoscale.min to 0 with autoscale.idle_seconds")
	}
	if a.Min > a.Max && a.Max > 0 {
		c.fault(field+".min", "range", "cannot be more than max", fmt.Sprintf("from 0 to %d", a.Max))
	}
	if a.Requests != 0 && a.CPU != 0 {
		c.fault(field, strict.RuleOneOf, "follows requests or cpu, not both; remove one", "requests", "cpu")
	}
	switch pod := &c.spec.Pod; {
	case a.Sleeps() && pod.AnyListen() >= 0:
		c.fault(field+".min", "exclusive",
			`a connection is held only at a numbered port; list the ports in place of "any", or set min to 1`)
	case a.Sleeps() && len(pod.TCPListens()) == 0:
		c.fault(field+".min", "reference", "only TCP wakes a service, and pod.listens has no TCP port; add one, or set min to 1")
	case !a.FollowsCPU() && len(pod.Listens) == 0:
		c.fault(field, "reference", "a pod without listens gets no requests; add its port to pod.listens, or follow cpu")
	}
}
