package record

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Workload is a stored spec, but for its revisions.
type Workload struct {
	ID        string        `json:"id"`
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Kind      spec.Kind     `json:"kind"`
	Stateful  bool          `json:"stateful,omitzero"`
	Settings  spec.Settings `json:"settings"`
	CreatedAt time.Time     `json:"created_at"`
	Counters  `json:"counters"`
	// Address is where its ready units are balanced over.
	Address netip.Addr `json:"address"`
	// FirstRevision is above 1 when the name has been used before.
	FirstRevision int `json:"first_revision"`
	// Gaps are where restores have made its revisions skip numbers.
	Gaps []Gap `json:"leaps,omitempty"`
	// Restarts counts requests to replace every pod.
	Restarts int  `json:"restarts,omitzero"`
	Deleting bool `json:"deleting,omitzero"`
	// Suspended means that it gets no new pod and no scheduled run until it is resumed.
	Suspended bool `json:"suspended,omitzero"`
	// Unpublished means that it is being deleted, and has left its public ports and host names to a workload of the set that pruned it.
	Unpublished bool `json:"unpublished,omitzero"`
	// Waiting means that the current revision waits for settings.after. Previous is the one that runs meanwhile, or 0.
	Waiting  bool `json:"waiting,omitzero"`
	Previous int  `json:"previous,omitzero"`
	// Autoscaled is the number of units that settings.autoscale has come to. It is no setting, so it makes no plan stale.
	Autoscaled int `json:"autoscaled,omitzero"`
	// ScheduledUntil is the instant up to which a cron job's schedule has been served.
	ScheduledUntil time.Time `json:"scheduled_until,omitzero"`
	// PushedImages lists the digests that any of its revisions needs.
	PushedImages []string `json:"pushed_images,omitempty"`
	// Proven is the last revision that has had a proven pod (see Pod.Unproven), or for a job a run that succeeded.
	Proven int `json:"served,omitzero"`
	// Fallback is the same for a pool, which keeps that revision's content and secrets in order to refill from it.
	Fallback int `json:"proven,omitzero"`
	// RunsCountFrom is a job's earliest revision whose runs count as the current one's, since only rollouts of secrets have come
	// between them. Zero means the current one.
	RunsCountFrom int `json:"runs_count_from,omitzero"`
}

// ReservedAddress is the stable address of a deleted workload, kept for the next of its name.
type ReservedAddress struct {
	Address netip.Addr `json:"address"`
	Since   time.Time  `json:"since"`
}

// Gap lies between two revisions that follow each other.
type Gap struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// Target is the revision that pods are brought to: the current one, or the previous while that waits.
func (w *Workload) Target() int { return cmp.Or(w.Previous, w.Revision) }

// Replicas is how many units a service keeps, besides keyed ones, or its pool's ready ones.
// One that may sleep keeps a unit until its revision is proven.
func (w *Workload) Replicas() int {
	switch autoscale := w.Settings.Autoscale; {
	case autoscale == nil:
		return w.Settings.Size()
	case w.Proven != w.Target():
		return autoscale.Clamp(max(w.Autoscaled, 1))
	default:
		return autoscale.Clamp(w.Autoscaled)
	}
}

// RevisionBefore is the workload's revision before one that it has. For the first, that is less than FirstRevision.
func (w *Workload) RevisionBefore(number int) int {
	for _, gap := range w.Gaps {
		if gap.To == number {
			return gap.From
		}
	}
	return number - 1
}

// CheckRevision refuses a number that is none of the workload's revisions.
func (w *Workload) CheckRevision(number int) error {
	skipped := slices.ContainsFunc(w.Gaps, func(gap Gap) bool { return gap.From < number && number < gap.To })
	if number < w.FirstRevision || number > w.Revision || skipped {
		return api.Errorf(api.NotFound, "%s has no revision %d; it has %d to %d", w.Name, number, w.FirstRevision, w.Revision)
	}
	return nil
}

// CheckAlive refuses changes to a workload that is on its way out.
func (w *Workload) CheckAlive() error {
	if w.Deleting {
		return api.Errorf(api.Conflict, "%s is being deleted; wait until its last pod has stopped", w.Name)
	}
	return nil
}

// CheckNotSuspended refuses what would give a suspended workload a pod.
func (w *Workload) CheckNotSuspended() error {
	if w.Suspended {
		return api.Errorf(api.Conflict, "%s is suspended, and starts no pod; run `zero resume %[1]s` first", w.Name)
	}
	return nil
}

// Admits reports whether a workload may connect to one of this one's ports.
func (w *Workload) Admits(listen spec.Listen, caller spec.Caller) bool {
	return caller.Namespace == w.Namespace || slices.Contains(listen.From, caller)
}

// Caller is the workload as a port's from names it.
func (w *Workload) Caller() spec.Caller { return spec.Caller{Namespace: w.Namespace, Workload: w.Name} }

// Log is the events of the workloads that have had one name. It outlives its workload, so that
// readers and webhooks reach its end, and so that no sequence is used twice.
type Log struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	// Dropped is the sequence of the last event that is no longer kept.
	Dropped int    `json:"dropped,omitzero"`
	Hooks   []Hook `json:"hooks,omitempty"`
}

// Hook is how far a webhook has come.
type Hook struct {
	spec.Webhook
	Delivered int `json:"delivered"`
}

// HookIndex finds a webhook by its URL, or gives -1.
func (g *Log) HookIndex(url string) int {
	return slices.IndexFunc(g.Hooks, func(hook Hook) bool { return hook.URL == url })
}

// Incident is something that has befallen a workload.
type Incident struct {
	WorkloadID string `json:"workload_id"`
	// Revision was the workload's at the time.
	Revision int       `json:"revision"`
	At       time.Time `json:"at"`
	Message  string    `json:"message"`
}

// LogNode is a node that has logs of pods which have left a workload.
type LogNode struct {
	WorkloadID string `json:"workload_id"`
	Node       string `json:"node"`
	// LeftAt is when the last of them left its unit.
	LeftAt time.Time `json:"left_at"`
}
