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

	records map[objectKey]any // nil deletes
}

func (s *State) put(kind, key string, record any) {
	s.changes.records[objectKey{kind, key}] = record
	s.writes++
}

func (s *State) remove(kind, key string) { s.put(kind, key, nil) }

// TakeChanges hands the changes over and starts afresh.
func (s *State) TakeChanges() Changes {
	taken := s.changes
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
			if object.Value, err = json.Marshal(record); err != nil {
				return nil, err
			}
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// Touch asks for a workload to be reconciled.
func (s *State) Touch(w *Workload) { s.dirty[w] = true }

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
