package state

import (
	"cmp"
	"container/list"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/zero/zero/internal/multimap"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// Workload is a stored spec and its units.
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
	// Leaps are where restores have made its revisions skip numbers.
	Leaps []Leap `json:"leaps,omitempty"`
	// Restarts counts requests to replace every pod.
	Restarts int  `json:"restarts,omitzero"`
	Deleting bool `json:"deleting,omitzero"`
	// ScheduledUntil is the instant up to which a cron job's schedule has been served.
	ScheduledUntil time.Time `json:"scheduled_until,omitzero"`
	// PushedImages lists the digests that any of its revisions needs.
	PushedImages []string `json:"pushed_images,omitempty"`
	// Proven is the last revision of a pool that has had a ready pod.
	Proven int `json:"proven,omitzero"`

	// Units are oldest first.
	Units []*Unit `json:"-"`
	// Contents holds, by revision, the current one and those that units still use.
	Contents map[int]*Content `json:"-"`
	// Version is what long polls compare.
	Version string `json:"-"`
	// Roster changes whenever a unit comes or goes.
	Roster int   `json:"-"`
	Stock  Stock `json:"-"`
	// Soon asks for a look at the workload shortly.
	Soon bool `json:"-"`
	// SurplusSince is when a pool came to have too many spare units, and Sized the settings version that it last went by.
	SurplusSince time.Time `json:"-"`
	Sized        int       `json:"-"`

	byKey   map[string]*Unit
	log     *Log
	changed bool
}

// Path is the workload's unique name.
func (w *Workload) Path() string { return WorkloadPath(w.Namespace, w.Name) }

// WorkloadPath is the unique name of a workload that need not exist.
func WorkloadPath(namespace, name string) string { return "workload/" + namespace + "/" + name }

// Current is the content of the current revision.
func (w *Workload) Current() *Content { return w.Contents[w.Revision] }

// Spec puts the stored spec together. It shares memory with the state, so it must not be changed.
func (w *Workload) Spec() spec.Spec {
	return spec.Spec{
		SpecVersion: spec.Version, Namespace: w.Namespace, Name: w.Name, Kind: w.Kind, Stateful: w.Stateful,
		Pod: *w.Current().Pod, Settings: w.Settings,
	}
}

// Unit finds a unit by its key.
func (w *Workload) Unit(key string) (*Unit, error) {
	if u := w.byKey[key]; u != nil {
		return u, nil
	}
	return nil, api.Errorf(api.NotFound, "%s has no unit %.80q; `zero units %s` lists those it has", w.Name, key, w.Name)
}

// HasUnit reports whether a key is taken.
func (w *Workload) HasUnit(key string) bool { return w.byKey[key] != nil }

func (w *Workload) add(u *Unit) {
	w.Units, w.byKey[u.Key] = append(w.Units, u), u
	w.Roster++
	if u.Allocation != nil && u.Allocation.Key != "" {
		w.Stock.Holders[u.Allocation.Key] = u
	}
}

// CheckRevision refuses a number that is none of the workload's revisions.
func (w *Workload) CheckRevision(number int) error {
	if number < w.FirstRevision || number > w.Revision || slices.ContainsFunc(w.Leaps, func(l Leap) bool {
		return l.From < number && number < l.To
	}) {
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

// Workload finds a workload.
func (s *State) Workload(namespace, name string) (*Workload, error) {
	n, err := s.Namespace(namespace)
	if err != nil {
		return nil, err
	}
	if w := n.Workloads[name]; w != nil {
		return w, nil
	}
	return nil, api.Errorf(api.NotFound, "there is no workload %.80q in the namespace %s; `zero status` lists those there are",
		name, namespace)
}

// Workloads visits those of every namespace, in no order.
func (s *State) Workloads() iter.Seq[*Workload] {
	return func(yield func(*Workload) bool) {
		for _, n := range s.Namespaces {
			for _, w := range n.Workloads {
				if !yield(w) {
					return
				}
			}
		}
	}
}

// AddWorkload stores a new workload, whose counters go on from those of the last of its name. A revision must follow.
func (s *State) AddWorkload(w *Workload) {
	w.Counters = s.counters[w.Path()]
	w.FirstRevision = s.Next(w.Revision)
	s.index(w)
	s.SaveWorkload(w)
}

func (s *State) index(w *Workload) {
	w.Contents, w.Version = map[int]*Content{}, "0" // never empty, or a client's next poll would not wait
	w.byKey, w.Stock = map[string]*Unit{}, Stock{Nodes: map[string]int{}, Holders: map[string]*Unit{}, shelves: map[shelf]*list.List{}}
	s.Namespaces[w.Namespace].Workloads[w.Name] = w
	s.addressed[w.Address] = w
	if w.Kind == spec.Daemon {
		s.daemons[w] = true
	}
	s.Touch(w)
}

// SaveWorkload stores a workload's changed fields.
func (s *State) SaveWorkload(w *Workload) {
	s.put(kindWorkload, w.ID, w)
	s.Changed(w)
	s.Touch(w)
}

// RemoveWorkload forgets a workload that has no units, with its revisions.
func (s *State) RemoveWorkload(w *Workload) {
	n := s.Namespaces[w.Namespace]
	delete(n.Workloads, w.Name)
	for _, pinners := range n.pinners {
		delete(pinners, w)
	}
	delete(s.addressed, w.Address)
	s.setPublic(w.Current(), nil)
	delete(s.daemons, w)
	delete(s.waiting, w)
	delete(s.dirty, w)
	s.Changed(w)
	s.remove(kindWorkload, w.ID)
	for number := w.Revision; number >= w.FirstRevision; number = w.RevisionBefore(number) {
		s.remove(kindRevision, revisionKey(w.ID, number))
		s.remove(kindContent, revisionKey(w.ID, number))
	}
	s.setCounters(w.Path(), w.Counters)
}

func (s *State) setCounters(key string, counters Counters) {
	s.counters[key] = counters
	s.put(kindCounters, key, counters)
}

// AddRevision numbers and stores a revision, and makes it the current one.
func (s *State) AddRevision(w *Workload, revision api.Revision, content *Content) {
	s.setPublic(w.Current(), nil)
	last := w.Revision
	w.Revision = s.Next(last)
	if w.Revision > max(last+1, w.FirstRevision) {
		w.Leaps = append(w.Leaps, Leap{last, w.Revision})
	}
	revision.Revision = w.Revision
	s.put(kindRevision, revisionKey(w.ID, w.Revision), revision)
	s.put(kindContent, revisionKey(w.ID, w.Revision), content.Pod)
	s.hold(w, w.Revision, content)
	for _, digest := range content.PushedImages() {
		if !slices.Contains(w.PushedImages, digest) {
			w.PushedImages = append(w.PushedImages, digest)
		}
	}
	s.SaveWorkload(w)
}

func (s *State) hold(w *Workload, number int, content *Content) {
	w.Contents[number] = content
	if number == w.Revision {
		s.setPublic(content, w)
	}
	for _, pin := range content.Pins {
		multimap.Add(s.Namespaces[w.Namespace].pinners, pin.Secret, w)
	}
}

// ReleaseContents drops from memory the revisions that nothing uses any more.
func (w *Workload) ReleaseContents() {
	if len(w.Contents) > 1 {
		used := w.revisionsInUse()
		maps.DeleteFunc(w.Contents, func(number int, _ *Content) bool { return !used[number] })
	}
}

func (w *Workload) revisionsInUse() map[int]bool {
	used := map[int]bool{w.Revision: true, cmp.Or(w.Proven, w.Revision): true}
	for _, u := range w.Units {
		used[u.Revision()] = true
	}
	return used
}

func revisionKey(workloadID string, number int) string {
	return fmt.Sprintf("%s/%019d", workloadID, number)
}
