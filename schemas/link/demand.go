package link

// ProtocolDemand is the first whose agents report demand, and hold the callers of a service that wakes.
const ProtocolDemand = 2

// MaxHeldUnits bounds the keys of one Demand, and the failing ones of a Service.
const MaxHeldUnits = 1000

// Demands is the load that a node sees, of the workloads that are measured or that wake. Each one is whole.
type Demands struct {
	// Workloads are by id. One that is left out has no demand.
	Workloads map[string]Demand `json:"workloads,omitempty"`
	// Partial means that the node could not measure everything, so there may be more.
	Partial bool `json:"partial,omitzero"`
}

// Demand is the load on one workload. Traffic counts on the node where it starts or enters the cluster.
type Demand struct {
	// Active means that a request or a connection has been open since the measurement before.
	Active bool `json:"active,omitzero"`
	// Requests is the mean number in flight since then, with the connections that are open now. Held ones do not count.
	Requests float64 `json:"requests,omitzero"`
	// CPU sums, over the node's ready pods, the share of its limit that each uses.
	CPU float64 `json:"cpu,omitzero"`
	// Held means that a caller waits for any unit, and HeldUnits lists, in order, the keys of those that callers wait for by name.
	Held      bool     `json:"held,omitzero"`
	HeldUnits []string `json:"held_units,omitempty"`
}

// Waits reports whether any caller is held.
func (d Demand) Waits() bool { return d.Held || len(d.HeldUnits) > 0 }
