package api

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// Limits of what a unit carries.
const (
	MaxUserDataBytes = 64 << 10
	MaxLabels        = 64
)

// IdempotencyHeader names the header under which a request for an allocation can be repeated.
const IdempotencyHeader = "Idempotency-Key"

var drainTimeout = Parameter{"drain_timeout_seconds",
	"Wait this long at most for a unit that is busy or allocated. Default: the workload's setting."}

// The routes that steer units.
var (
	CreateUnit = route[NewUnit, Unit]("createUnit", post, workloadPath+"/units", 201, "Create a keyed unit.")
	UpdateUnit = route[UnitChange, Unit]("updateUnit", patch, unitPath, 200,
		"Change a unit's labels, user data or time to live. With an If-Match header, only if that is the unit's version.")
	DeleteUnit  = route[None, None]("deleteUnit", del, unitPath, 202, "Drain a unit, then remove it.", drainTimeout, deleteVolumes)
	StartUnit   = route[UnitStart, Unit]("startUnit", post, unitPath+"/start", 200, "Start a unit, and create it if it is absent.")
	StopUnit    = route[UnitStop, Unit]("stopUnit", post, unitPath+"/stop", 200, "Drain a unit, and keep it stopped.")
	ReleaseUnit = route[UnitRelease, Unit]("releaseUnit", post, unitPath+"/release", 200, "End a unit's allocation, and replace its pod.")
	Allocate    = route[NewAllocation, Allocation]("allocate", post, workloadPath+"/allocations", 201,
		"Claim a ready unit. A request with the Idempotency-Key header of an earlier one gets the same allocation.")
	ListEvents = route[None, Events]("listEvents", get, workloadPath+"/units/events", 200,
		"Read events: a page, or a stream with Accept: text/event-stream.",
		Parameter{"after", "Start after this sequence. Default: the Last-Event-ID header, or else the oldest event that is kept."},
		Parameter{"limit", "The most events in a page, up to 1000, which is the default."},
		Parameter{"wait_seconds", "Wait this long, 120 seconds at most, rather than answer with an empty page."})
	ResumeWebhooks = route[None, None]("resumeWebhooks", post, workloadPath+"/webhooks/resume", 204,
		"Have suspended webhooks go on from the oldest event that is kept.")

	GetContractSchema = route[None, Document]("getContractSchema", get, "/v1/schemas/contract/{major}/{file}", 200,
		"Get a schema of the unit contract, such as v1/event.schema.json.")
)

// NewUnit asks for a keyed unit, which counts toward neither replicas nor a pool and is never allocated.
type NewUnit struct {
	// Key is a DNS label.
	Key    string            `json:"key"`
	Labels map[string]string `json:"labels,omitempty" maxProperties:"64"`
	// UserData is any JSON value of 64 KiB at most.
	UserData jsontext.Value `json:"user_data,omitzero"`
	// Stopped creates it with no pod.
	Stopped bool `json:"stopped,omitzero"`
	// TTLSeconds has a keyed unit expire this long from now, even if it is busy. 0 means never. Default: never.
	TTLSeconds *int `json:"ttl_seconds,omitzero" jsonschema:"maximum=31536000"`
	// OnExpiry is stop, or delete, which takes the unit's own volumes too. Default: stop.
	OnExpiry OnExpiry `json:"on_expiry,omitzero"`
	// Env has the unit's own variables, which the spec's pod.per_unit must allow.
	Env map[string]string `json:"env,omitzero" maxProperties:"1024"`
	// Limits has the unit's own limits, which the spec's pod.per_unit must allow.
	Limits *spec.UnitLimits `json:"limits,omitzero"`
	// AdoptVolumes lets it take the volumes that an earlier unit of its key, or an import, has left. Its workload must be stateful.
	AdoptVolumes bool `json:"adopt_volumes,omitzero"`
	// From is the key of another unit of the workload. A new unit starts from a copy of that one's volumes, and takes nothing else of it.
	From string `json:"from,omitzero" jsonschema:"maxLength=63"`
	// DeleteVolumes has a new unit's volumes deleted with it, however it comes to be removed. Default: they are kept.
	DeleteVolumes bool `json:"delete_volumes,omitzero"`
}

// OnExpiry is what becomes of a unit when its time to live has passed.
type OnExpiry string

// The ends of a time to live.
const (
	ExpiryStops   OnExpiry = "stop"
	ExpiryDeletes OnExpiry = "delete"
)

// LabelChanges sets labels, and removes those whose value is null. Others stay.
type LabelChanges map[string]*string

// UnitChange changes what it names. On an allocated unit, the change ends with the allocation.
type UnitChange struct {
	Labels LabelChanges `json:"labels,omitempty"`
	// UserData replaces the whole value.
	UserData jsontext.Value `json:"user_data,omitzero"`
	// TTLSeconds has a keyed unit expire this long from now, even if it is busy. 0 means never. Default: it stays.
	TTLSeconds *int `json:"ttl_seconds,omitzero" jsonschema:"maximum=31536000"`
	// OnExpiry is stop, or delete, which takes the unit's own volumes too. Default: it stays.
	OnExpiry OnExpiry `json:"on_expiry,omitzero"`
}

// UnitStart starts a unit. On one that runs, it restarts the idle clock.
type UnitStart struct {
	Labels LabelChanges `json:"labels,omitempty"`
	// UserData replaces the unit's. Default: it stays.
	UserData jsontext.Value `json:"user_data,omitzero"`
	// TTLSeconds has a keyed unit expire this long from now, even if it is busy. 0 means never. Default: it stays.
	TTLSeconds *int `json:"ttl_seconds,omitzero" jsonschema:"maximum=31536000"`
	// OnExpiry is stop, or delete, which takes the unit's own volumes too. Default: it stays, or stop.
	OnExpiry OnExpiry `json:"on_expiry,omitzero"`
	// Env has the unit's own variables, which the spec's pod.per_unit must allow. Default: they stay.
	Env map[string]string `json:"env,omitzero" maxProperties:"1024"`
	// Limits has the unit's own limits, which the spec's pod.per_unit must allow. Default: they stay.
	Limits *spec.UnitLimits `json:"limits,omitzero"`
	// AdoptVolumes lets it take the volumes that an earlier unit of its key, or an import, has left. Its workload must be stateful.
	AdoptVolumes bool `json:"adopt_volumes,omitzero"`
	// From is the key of another unit of the workload. A new unit starts from a copy of that one's volumes, and takes nothing else of it.
	From string `json:"from,omitzero" jsonschema:"maxLength=63"`
	// DeleteVolumes has a new unit's volumes deleted with it, however it comes to be removed. Default: they are kept.
	DeleteVolumes bool `json:"delete_volumes,omitzero"`
	// WaitSeconds is how long the answer may wait for the unit to be ready. Its state says whether it is.
	WaitSeconds int `json:"wait_seconds,omitzero" jsonschema:"minimum=0,maximum=120"`
}

// UnitStop stops a unit.
type UnitStop struct {
	// DrainTimeoutSeconds shortens the wait for a unit that is busy or allocated, even once that has begun.
	DrainTimeoutSeconds *int `json:"drain_timeout_seconds,omitzero" jsonschema:"maximum=31536000"`
	// WaitSeconds is how long the answer may wait for the unit to be stopped. Its state says whether it is.
	WaitSeconds int `json:"wait_seconds,omitzero" jsonschema:"minimum=0,maximum=120"`
}

// UnitRelease ends an allocation.
type UnitRelease struct {
	// Generation, if given, must be the allocation's.
	Generation int `json:"generation,omitzero" jsonschema:"minimum=1"`
	// DrainTimeoutSeconds shortens the wait for a unit that is still busy.
	DrainTimeoutSeconds *int `json:"drain_timeout_seconds,omitzero" jsonschema:"maximum=31536000"`
}

// NewAllocation asks for a unit.
type NewAllocation struct {
	Selector Selector `json:"selector,omitzero"`
	// Selectors takes the place of selector. The first that a unit matches is used.
	Selectors []Selector `json:"selectors,omitempty" jsonschema:"maxItems=16"`
	// Take asks for room in counters and lists rather than for a whole unit: a number for a counter, and values for a list.
	// The caller joins the fullest allocation that began with a take and has that room, or else allocates a free unit.
	Take unit.Take `json:"take,omitempty" maxProperties:"12"`
	// Labels are laid over the unit's while the allocation lasts. A caller who joins one changes none.
	Labels map[string]string `json:"labels,omitempty" maxProperties:"64"`
	// UserData is any JSON value of 64 KiB at most. It replaces the unit's while the allocation lasts.
	// With take it has 4 KiB at most, and is listed with the caller in counters.json; only the first caller's replaces the unit's.
	UserData jsontext.Value `json:"user_data,omitzero"`
	// TTLSeconds ends the allocation unless the unit has said busy by then. Default: no limit.
	TTLSeconds int `json:"ttl_seconds,omitzero" jsonschema:"minimum=0,maximum=31536000"`
	// WaitSeconds is how long to wait for a unit when none is free. Default: refuse at once.
	WaitSeconds int `json:"wait_seconds,omitzero" jsonschema:"minimum=0,maximum=120"`
}

// Selector narrows the units that will do. A unit must match all that it names.
type Selector struct {
	Labels   map[string]string `json:"labels,omitempty" maxProperties:"64"`
	Revision int               `json:"revision,omitzero"`
	// Region and Zone are labels of the unit's node.
	Region string `json:"region,omitzero" jsonschema:"maxLength=255"`
	Zone   string `json:"zone,omitzero" jsonschema:"maxLength=255"`
	// Allocated, with take, admits only allocations to join, or if false only free units. Default: both.
	Allocated *bool `json:"allocated,omitzero"`
	// Counters bounds counters, and the lengths of lists, as they are before the take.
	Counters map[string]Bounds `json:"counters,omitempty" maxProperties:"12"`
	// Contains names lists, each with a value that it must have.
	Contains map[string]string `json:"contains,omitempty" maxProperties:"4"`
}

// Allocation is a caller's claim on a unit, or on room in it. The unit's files already show it.
type Allocation struct {
	unit.Allocation
	// CallerID, with take, is this caller's id in counters.json. It is the allocation's id unless the caller has joined.
	CallerID string `json:"caller_id,omitzero"`
	// Ended is why the allocation is over, when a repeated Idempotency-Key finds it so. The unit then has only its id and key.
	Ended string `json:"ended,omitzero"`
	Unit  Unit   `json:"unit"`
}

// Events is a page of a workload's events.
type Events struct {
	Events []unit.Event `json:"events"`
	// Latest is the sequence of the workload's newest event.
	Latest int `json:"latest"`
}

// WebhookStatus is how a webhook's deliveries are going.
type WebhookStatus struct {
	URL string `json:"url"`
	// Delivered is the sequence up to which the receiver has taken every event.
	Delivered int `json:"delivered"`
	// Behind counts the events after that.
	Behind int `json:"behind"`
	// Suspended means that its next event is no longer kept.
	Suspended bool `json:"suspended"`
	// Reason says why deliveries fail or are suspended.
	Reason   string    `json:"reason,omitzero"`
	FailedAt time.Time `json:"failed_at,omitzero"`
}

// CheckKey says why a caller cannot give a unit this key.
func CheckKey(key string) []strict.Fault {
	if key == "events" {
		return []strict.Fault{{Field: "key", Rule: "name", Message: "events is the name of a route; choose another key"}}
	}
	if err := spec.CheckName(key); err != nil {
		return []strict.Fault{{Field: "key", Rule: "name", Message: err.Error()}}
	}
	return nil
}

// Check lists the faults that the schema cannot state.
func (r *NewUnit) Check() []strict.Fault {
	return append(CheckKey(r.Key), checkUnitData(r.Labels, r.UserData)...)
}

// Check lists the faults that the schema cannot state.
func (r *UnitChange) Check() []strict.Fault { return checkUnitData(r.Labels.Apply(nil), r.UserData) }

// Check lists the faults that the schema cannot state.
func (r *UnitStart) Check() []strict.Fault { return checkUnitData(r.Labels.Apply(nil), r.UserData) }

// Check lists the faults that the schema cannot state.
func (r *NewAllocation) Check() []strict.Fault {
	return append(checkUnitData(r.Labels, r.UserData), r.checkTake()...)
}

func checkUnitData(labels map[string]string, userData jsontext.Value) (faults []strict.Fault) {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if err := spec.CheckLabel(name, labels[name]); err != nil {
			faults = append(faults, strict.Fault{Field: strict.Key("labels", name), Rule: "label", Message: err.Error()})
		}
	}
	if len(userData) > MaxUserDataBytes {
		faults = append(faults, strict.Fault{Field: "user_data", Rule: strict.RuleSize,
			Message: fmt.Sprintf("is %d bytes, and the limit is %d KiB; pass a reference to the data",
				len(userData), MaxUserDataBytes>>10)})
	}
	return faults
}

// Apply gives a changed copy of some labels.
func (changes LabelChanges) Apply(labels map[string]string) map[string]string {
	changed := make(map[string]string, len(labels))
	maps.Copy(changed, labels)
	for name, value := range changes {
		delete(changed, name)
		if value != nil {
			changed[name] = *value
		}
	}
	return changed
}
