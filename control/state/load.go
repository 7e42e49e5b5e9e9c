package state

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/store"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Source is a store, as far as reading goes.
type Source interface {
	Get(kind, key string) ([]byte, error)
	Scan(kind, prefix string, visit func(key string, value []byte) error) error
	Pick(kind string, keys []string, visit func(key string, value []byte) error) error
	Keys(kind, prefix string, visit func(key string) error) error
}

var _ Source = store.Reader{}

var errOrphan = errors.New("it belongs to something that the store lacks")

// Load reads the state. Every node is silent since now, and every workload is touched.
func Load(from Source, now time.Time) (*State, error) {
	s, workloads := New(), map[string]*Workload{}
	err := errors.Join(
		each(from, kindCluster, func(_ string, c *Cluster) { s.Cluster = *c }),
		each(from, kindCounters, func(key string, c *Counters) { s.counters[key] = *c }),
		each(from, kindLastAudit, func(_ string, last *int) { s.LastAudit = *last }),
		s.loadLogs(from),
		each(from, kindToken, func(_ string, t *Token) { s.AddToken(*t) }),
		each(from, kindTag, func(_ string, t *Tag) { s.Tags[t.Name] = *t }),
		each(from, kindImage, func(_ string, i *Image) { s.Images[i.Resolved.Digest] = i }),
		each(from, kindNode, func(_ string, n *Node) { s.AddNode(n, now) }),
		each(from, kindNamespace, func(_ string, n *Namespace) { s.AddNamespace(n) }),
		scan(from, kindGrant, "", s.loadGrant),
		scan(from, kindSecret, "", func(_ string, secret *Secret) error {
			n := s.Namespaces[secret.Namespace]
			if n == nil {
				return errOrphan
			}
			n.Secrets[secret.Name] = append(n.Secrets[secret.Name], secret)
			return nil
		}),
		scan(from, kindVolume, "", func(_ string, v *Volume) error { return s.loadVolume(v) }),
		scan(from, kindWorkload, "", func(_ string, w *Workload) error {
			if s.Namespaces[w.Namespace] == nil {
				return errOrphan
			}
			workloads[w.ID] = w
			s.index(w)
			return nil
		}),
		scan(from, kindUnit, "", func(_ string, u *Unit) error {
			u.Workload = workloads[u.WorkloadID]
			if u.Workload == nil || u.Pod != nil && s.Nodes[u.Pod.Node] == nil {
				return errOrphan
			}
			u.Workload.add(u)
			if u.Pod != nil {
				s.Assign(u, u.Pod, now)
			}
			return nil
		}))
	for _, w := range workloads {
		slices.SortFunc(w.Units, func(a, b *Unit) int { return cmp.Compare(a.Order, b.Order) })
	}
	err = cmp.Or(err, s.loadRevisions(from, workloads))
	if err != nil {
		return nil, fmt.Errorf("reading the store: %w", err)
	}
	s.TakeChanges()
	s.abandonArchives(now)
	return s, nil
}

// loadRevisions reads those that are in use.
func (s *State) loadRevisions(from Source, workloads map[string]*Workload) error {
	wanted := map[string]func(*Content){}
	for _, w := range workloads {
		for number := range w.revisionsInUse() {
			wanted[revisionKey(w.ID, number)] = func(content *Content) { s.hold(w, number, content) }
		}
	}
	err := from.Pick(kindContent, slices.Sorted(maps.Keys(wanted)), decoding(kindContent, func(key string, pod *spec.Pod) error {
		content, err := NewContent(pod)
		if err == nil {
			wanted[key](content)
			delete(wanted, key)
		}
		return err
	}))
	for key := range wanted {
		return cmp.Or(err, fmt.Errorf("it has no %s %s", kindContent, key))
	}
	return err
}

// ReadRevision reads any of a workload's revisions, with its content.
func ReadRevision(from Source, workloadID string, number int) (api.Revision, error) {
	revision, err := get[api.Revision](from, kindRevision, revisionKey(workloadID, number))
	if err != nil {
		return api.Revision{}, err
	}
	revision.Pod, err = get[spec.Pod](from, kindContent, revisionKey(workloadID, number))
	return *revision, err
}

// ReadRevisions lists a workload's revisions, oldest first, without their content.
func ReadRevisions(from Source, workloadID string) (revisions []api.Revision, err error) {
	err = scan(from, kindRevision, workloadID+"/", func(_ string, revision *api.Revision) error {
		revisions = append(revisions, *revision)
		return nil
	})
	return revisions, err
}

func get[T any](from Source, kind, key string) (*T, error) {
	value, err := from.Get(kind, key)
	if err != nil {
		return nil, err
	}
	if value == nil {
		return nil, api.Errorf(api.NotFound, "the store has no %s %s", kind, key)
	}
	record := new(T)
	return record, json.Unmarshal(value, record)
}

func each[T any](from Source, kind string, visit func(string, *T)) error {
	return scan(from, kind, "", func(key string, record *T) error {
		visit(key, record)
		return nil
	})
}

func scan[T any](from Source, kind, prefix string, visit func(string, *T) error) error {
	return from.Scan(kind, prefix, decoding(kind, visit))
}

func decoding[T any](kind string, visit func(string, *T) error) func(string, []byte) error {
	return func(key string, value []byte) error {
		record := new(T)
		err := json.Unmarshal(value, record)
		if err == nil {
			err = visit(key, record)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", kind, key, err)
		}
		return nil
	}
}
