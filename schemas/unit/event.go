package unit

import "time"

// Event is one entry of a workload's log, and the body of a webhook's delivery.
type Event struct {
	// ID is unique, and the same in every delivery.
	ID string `json:"id"`
	// Sequence rises by exactly one with each event of the workload.
	Sequence  int       `json:"sequence"`
	Type      EventType `json:"type"`
	Time      time.Time `json:"time"`
	Namespace string    `json:"namespace"`
	Workload  string    `json:"workload"`
	UnitID    string    `json:"unit_id"`
	UnitKey   string    `json:"unit_key"`
	// Pod is the id of the unit's pod, while it has one.
	Pod  string    `json:"pod,omitzero"`
	Data EventData `json:"data"`
}

// EventType says what has happened. More types may come.
type EventType string

// The types of event.
const (
	EventCreated          = EventType("unit.created")
	EventStarted          = EventType("unit.started")
	EventReady            = EventType("unit.ready")
	EventUnready          = EventType("unit.unready")
	EventAcceptingChanged = EventType("unit.accepting_changed")
	EventBusy             = EventType("unit.busy")
	EventIdle             = EventType("unit.idle")
	EventAllocated        = EventType("unit.allocated")
	EventJoined           = EventType("unit.joined")
	EventJoinCancelled    = EventType("unit.join_cancelled")
	EventReleased         = EventType("unit.released")
	EventUpdated          = EventType("unit.updated")
	EventDraining         = EventType("unit.draining")
	EventExited           = EventType("unit.exited")
	EventOOMKilled        = EventType("unit.oom_killed")
	EventStopped          = EventType("unit.stopped")
	EventLost             = EventType("unit.lost")
	EventDeleted          = EventType("unit.deleted")
)

// EventData has the fields of every type. The contract's event.schema.json says which type has which.
type EventData struct {
	Keyed        *bool             `json:"keyed,omitzero"`
	Node         string            `json:"node,omitzero"`
	Revision     int               `json:"revision,omitzero"`
	Accepting    *bool             `json:"accepting,omitzero"`
	AllocationID string            `json:"allocation_id,omitzero"`
	Generation   int               `json:"generation,omitzero"`
	CallerID     string            `json:"caller_id,omitzero"`
	Take         Take              `json:"take,omitempty"`
	Changed      []string          `json:"changed,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Container    string            `json:"container,omitzero"`
	ExitCode     *int              `json:"exit_code,omitzero"`
	OOM          bool              `json:"oom,omitzero"`
	Processes    int               `json:"processes,omitzero"`
	Reason       string            `json:"reason,omitzero"`
	Deadline     time.Time         `json:"deadline,omitzero"`
}

// Reasons for a drain, or for the end of an allocation, that both a node and control act on.
const (
	ReasonIdle      = "idle"
	ReasonShutdown  = "shutdown"
	ReasonRelease   = "release"
	ReasonUnhealthy = "unhealthy"
	ReasonCrash     = "crash"
	ReasonStop      = "stop"
	ReasonTTL       = "ttl"
	ReasonExpired   = "expired"
)
