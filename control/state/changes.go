package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/store"
)

// The kinds of stored object.
const (
	kindCluster   = "cluster"
	kindCounters  = "counters"
	kindToken     = "token"
	kindTag       = "tag"
	kindImage     = "image"
	kindNode      = "node"
	kindNamespace = "namespace"
	kindSecret    = "secret"
	kindWorkload  = "workload"
	kindRevision  = "revision" // who made it, when, and what changed
	kindContent   = "content"  // what it runs
	kindUnit      = "unit"
	kindLog       = "log"
	kindEvents    = "events"   // a chunk of a log
	kindReceipts  = "receipts" // those that go with a chunk
	kindVolume    = "volume"
	kindOperation = "operation"
)

type objectKey struct{ kind, key string }

// Changes is what has happened to a state since it was last asked.
type Changes struct {
	// Pods lists, by node, the pods whose assignments were made, changed or withdrawn.
	Pods map[string][]string
	// Nodes lists the nodes that were changed or forgotten.
	Nodes []string
	// Tokens lists the hashes of tokens that came or went.
	Tokens []string
	// Operations lists the operations on volumes that began, became due or ended.
	Operations []*Operation

	// Workloads lists those that have changed in what the API shows, and Keys whatever else may be watched.
	Workloads []*Workload
	Keys      []string
	// Replies are to be called once the changes are durable.
	Replies []func()

	records map[objectKey]any // nil deletes
}

func (s *State) put(kind, key string, record any) {
	s.changes.records[objectKey{kind, key}] = record
	s.writes++
}

func (s *State) remove(kind, key string) { s.put(kind, key, nil) }

// TakeChanges hands the changes over and starts afresh.
func (s *State) TakeChanges() Changes {
	s.closeChunks()
	taken := s.changes
	for _, w := range taken.Workloads {
		w.changed = false
	}
	s.changes = Changes{Pods: map[string][]string{}, records: map[objectKey]any{}}
	return taken
}

// Objects encodes the changed records as they now stand.
func (c Changes) Objects() ([]store.Object, error) {
	objects := make([]store.Object, 0, len(c.records))
	for at, record := range c.records {
		object := store.Object{Kind: at.kind, Key: at.key}
		if record != nil {
			var err error
			object.Value, err = json.Marshal(record)
			if err != nil {
				return nil, err
			}
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// OnlyOfOthers reports whether the changes leave alone the workload at a path, and all that workloads share, such as secrets and images.
func (c Changes) OnlyOfOthers(path string) bool {
	for at := range c.records {
		switch at.kind {
		case kindWorkload, kindRevision, kindContent, kindUnit, kindLog, kindEvents, kindReceipts, kindCounters, kindAudit, kindLastAudit:
		default:
			return false
		}
	}
	return !slices.ContainsFunc(c.Workloads, func(w *Workload) bool { return w.Path() == path })
}

// Touch asks for a workload to be reconciled.
func (s *State) Touch(w *Workload) { s.dirty[w] = true }

// TouchSoon is Touch for what happens too often to reconcile a whole workload each time.
func (s *State) TouchSoon(w *Workload) {
	w.Soon = true
	s.Changed(w)
}

// Changed notes that what the API shows of a workload has changed, though nothing may follow from it.
func (s *State) Changed(w *Workload) {
	if !w.changed {
		w.changed, s.changes.Workloads = true, append(s.changes.Workloads, w)
	}
}

// ChangedWorkloads lists those that have been noted since the changes were last taken.
func (s *State) ChangedWorkloads() []*Workload { return s.changes.Workloads }

// AfterCommit has a function called once the changes so far are durable, and never if they are lost.
func (s *State) AfterCommit(reply func()) { s.changes.Replies = append(s.changes.Replies, reply) }

// TakeDirty hands over the workloads that were touched, oldest first, so that room goes to those that have waited longest.
func (s *State) TakeDirty() []*Workload {
	if len(s.dirty) == 0 {
		return nil
	}
	taken := slices.SortedFunc(maps.Keys(s.dirty), func(a, b *Workload) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	s.dirty = map[*Workload]bool{}
	return taken
}

// AwaitRoom touches a workload when a node next has more room.
func (s *State) AwaitRoom(w *Workload) { s.waiting[w] = true }

func (s *State) roomChanged() {
	if len(s.waiting) > 0 {
		maps.Copy(s.dirty, s.waiting)
		s.waiting = map[*Workload]bool{}
	}
}
