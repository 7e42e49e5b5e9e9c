package record

import (
	"net/netip"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// Unit is a stable slot of a workload. It has one pod at most.
type Unit struct {
	ID         string    `json:"id"`
	WorkloadID string    `json:"workload_id"`
	Key        string    `json:"key"`
	Order      int       `json:"order"`
	CreatedAt  time.Time `json:"created_at"`
	// Home is the only node that the unit may run on, if it has one.
	Home string `json:"home,omitzero"`
	// Retiring means that the unit goes when its pod has ended.
	Retiring bool   `json:"retiring,omitzero"`
	Pod      *Pod   `json:"pod,omitzero"`
	Run      *Run   `json:"run,omitzero"`
	Leased   Leased `json:"leased,omitzero"`
	// Keyed means that a caller chose its key, so it counts toward neither replicas nor a pool.
	Keyed bool `json:"keyed,omitzero"`
	// From is the key of the unit that it is a fork of, and ForkFailure why that one's volumes were not copied.
	From        string `json:"from,omitzero"`
	ForkFailure string `json:"fork_failure,omitzero"`
	// DeleteVolumes means that its volumes go with it.
	DeleteVolumes bool `json:"delete_volumes,omitzero"`
	// Stopped is why the unit is to have no pod, or empty.
	Stopped  string            `json:"stopped,omitzero"`
	Labels   map[string]string `json:"labels,omitempty"`
	UserData jsontext.Value    `json:"user_data,omitzero"`
	// Generation counts its allocations.
	Generation int         `json:"generation,omitzero"`
	Allocation *Allocation `json:"allocation,omitzero"`
	// LastJoin is the number of its latest join.
	LastJoin int `json:"last_join,omitzero"`
	// Fallback is an earlier revision for its next pod, while the current one is not proven.
	Fallback int `json:"fallback,omitzero"`
	// Losses counts the pods that ended unasked since one was last proven.
	Losses int `json:"losses,omitzero"`
	// Interrupted means that a rollout stopped its pod, and that no pod has been proven in it since.
	Interrupted bool `json:"interrupted,omitzero"`
	// Expiry and Values are those that a caller has given a keyed unit.
	Expiry Expiry          `json:"expiry,omitzero"`
	Values spec.UnitValues `json:"values,omitzero"`
}

// Expiry is the end of a unit's time to live. It is zero if there is none, and stays once it has passed.
type Expiry struct {
	At     time.Time    `json:"at"`
	Action api.OnExpiry `json:"action"`
}

// Passed reports whether there is an end, and it has come.
func (e Expiry) Passed(now time.Time) bool { return !e.At.IsZero() && !now.Before(e.At) }

// Clone copies the unit with the parts that it points to, so that the copy can be changed.
func (u *Unit) Clone() *Unit {
	c := *u
	c.Pod, c.Run, c.Allocation = clone(u.Pod), clone(u.Run), clone(u.Allocation)
	return &c
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// Protected reports whether a stop waits for the unit.
func (u *Unit) Protected() bool { return u.Pod.Live() && (u.Allocation != nil || u.Pod.Busy) }

// Start has the unit run.
func (u *Unit) Start() {
	u.Stopped = ""
	if u.Pod.Wanted() {
		u.Pod.Wakes++
	} else if u.Pod.Ended() {
		u.Pod = nil
	}
}

// EffectiveLabels are the allocation's, or else the unit's own.
func (u *Unit) EffectiveLabels() map[string]string {
	if u.Allocation != nil {
		return u.Allocation.Labels
	}
	return u.Labels
}

// EffectiveUserData is the allocation's, or else the unit's own.
func (u *Unit) EffectiveUserData() jsontext.Value {
	if u.Allocation != nil {
		return u.Allocation.UserData
	}
	return u.UserData
}

// Run is the record of a job's or cron job's unit.
type Run struct {
	Trigger     string    `json:"trigger"`
	Revision    int       `json:"revision"`
	ScheduledAt time.Time `json:"scheduled_at,omitzero"`
	Attempts    int       `json:"attempts"`
	FinishedAt  time.Time `json:"finished_at,omitzero"`
	// ReleasedAt is when its wait for settings.after, or its suspension, ended, if it had one. Its timeout counts from then.
	ReleasedAt time.Time `json:"released_at,omitzero"`
	// Failure says why the run failed, or is being cut short.
	Failure string `json:"failure,omitzero"`
	// Override never changes, and names its container.
	Override *spec.Override `json:"override,omitzero"`
	// Suspensions counts the attempts that a suspension has stopped, which use up no retry.
	Suspensions int `json:"suspensions,omitzero"`
	// CalledOff means that the failure is a person's doing: they cancelled the run, or asked for one that takes its place.
	CalledOff bool `json:"called_off,omitzero"`
}

// Finished reports whether no more attempts will follow.
func (r *Run) Finished() bool { return !r.FinishedAt.IsZero() }

// Pod is one incarnation of a unit.
type Pod struct {
	ID       string `json:"id"`
	Node     string `json:"node"`
	Revision int    `json:"revision"`
	// Restarts is the workload's count when the pod was made.
	Restarts  int    `json:"restarts,omitzero"`
	MemoryMiB int    `json:"memory_mib"`
	MilliCPU  int    `json:"milli_cpu,omitzero"`
	Stop      string `json:"stop,omitzero"`
	// DrainSeconds, if set, is shorter than the workload's setting.
	DrainSeconds *int `json:"drain_seconds,omitzero"`
	// Values are the unit's as they were when the pod was made.
	Values spec.UnitValues `json:"values,omitzero"`
	// IdleSeconds, IdleWhenUnused, Wakes and AckedEvent are as link.LifecycleSpec describes them.
	IdleSeconds    int  `json:"idle_seconds,omitzero"`
	IdleWhenUnused bool `json:"idle_when_unused,omitzero"`
	Wakes          int  `json:"wakes,omitzero"`
	AckedEvent     int  `json:"noted,omitzero"`
	// Busy is stored, so that a restarted control protects the pod before its node has reported.
	Busy bool `json:"busy,omitzero"`
	// Lost means that the log says so.
	Lost bool `json:"lost,omitzero"`
	// Unproven lasts until the pod is first ready, or in a rollout with nothing to check, until it has stayed ready for a while.
	// A rollout does not count on an unproven pod, and stops a proven one only within max_unavailable.
	Unproven bool `json:"unproven,omitzero"`
	// Leases are the ports of its node that lead to it, by the names of its listens.
	Leases  map[string]uint16 `json:"leases,omitempty"`
	Serving Serving           `json:"serving,omitzero"`
	// End is the agent's last report.
	End     *link.PodStatus `json:"end,omitzero"`
	EndedAt time.Time       `json:"ended_at,omitzero"`
}

// Live reports whether there is a pod that holds room on its node.
func (p *Pod) Live() bool { return p != nil && p.End == nil }

// Wanted reports whether there is a live pod that has not been told to stop.
func (p *Pod) Wanted() bool { return p.Live() && p.Stop == "" }

// Ended reports whether there is a pod that is over.
func (p *Pod) Ended() bool { return p != nil && p.End != nil }

// Leased is the ports that a unit's latest pod had.
type Leased struct {
	Node  string            `json:"node"`
	Ports map[string]uint16 `json:"ports"`
}

// Serving is what other nodes are told of a pod. It is stored, so that a control that has just started tells them the same.
type Serving struct {
	Address netip.Addr `json:"address,omitzero"`
	Ready   bool       `json:"ready,omitzero"`
}

// Allocation is a caller's claim on a unit's pod.
type Allocation struct {
	link.Claim
	// Key is a hash of the caller's Idempotency-Key, and Digest one of the request that came with it.
	Key    string `json:"key,omitzero"`
	Digest string `json:"digest,omitzero"`
	// Joined means that it has had a join. Joins are those that its node had not accepted when the latest came,
	// so that an acceptance needs no commit.
	Joined bool   `json:"joined,omitzero"`
	Joins  []Join `json:"joins,omitempty"`
}

// Join is a further caller's claim on room in an allocation.
type Join struct {
	link.Joiner
	// Key and Digest are as an Allocation has them.
	Key    string `json:"key,omitzero"`
	Digest string `json:"digest,omitzero"`
}

// Receipt is what is remembered of an allocation, so that its Idempotency-Key can be repeated.
type Receipt struct {
	unit.Allocation
	Key     string `json:"key"`
	Digest  string `json:"digest"`
	UnitID  string `json:"unit_id"`
	UnitKey string `json:"unit_key"`
	// Ended is why it is over, or empty. For a join it is why that was cancelled.
	Ended string `json:"ended"`
	// CallerID is set if its caller took from counters, and Join is the number of the join if it was one.
	CallerID string `json:"caller_id,omitzero"`
	Join     int    `json:"join,omitzero"`
}

// Receipt describes the unit's allocation.
func (u *Unit) Receipt() Receipt {
	a := u.Allocation
	receipt := Receipt{Allocation: a.Allocation, Key: a.Key, Digest: a.Digest, UnitID: u.ID, UnitKey: u.Key}
	if len(a.Take) > 0 {
		receipt.CallerID = a.ID
	}
	return receipt
}

// JoinReceipt describes a join of the unit's allocation.
func (u *Unit) JoinReceipt(join Join) Receipt {
	receipt := u.Receipt()
	receipt.Key, receipt.Digest, receipt.CallerID, receipt.Join = join.Key, join.Digest, join.CallerID, join.Number
	return receipt
}
