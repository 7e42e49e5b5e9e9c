package state

import (
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// Allocation is a caller's claim on a unit's pod.
type Allocation struct {
	link.Claim
	// Key is a hash of the caller's Idempotency-Key, and Digest one of the request that came with it.
	Key    string `json:"key,omitzero"`
	Digest string `json:"digest,omitzero"`

	// Confirmed means that the pod's files show it.
	Confirmed bool `json:"-"`
	// Asks wait for that.
	Asks []*Ask `json:"-"`
	// AnswerBy is when an unconfirmed claim is given up. It is zero after a restart, when the caller may have had it.
	AnswerBy time.Time `json:"-"`
}

// Ask is a caller's request for an allocation, from its arrival to its answer.
type Ask struct {
	api.NewAllocation
	Key, Digest string
	// Patient means that it waits for a unit rather than be refused.
	Patient bool
	// Avoid names the nodes that have left a claim of this ask unanswered.
	Avoid []string
	// Gone reports whether the caller has left, after which no unit is claimed for it.
	Gone func() bool
	// Grant and Refuse answer it, once at most.
	Grant  func(*State, *Unit, Receipt)
	Refuse func(*State, error)
	// Place is its place in the workload's queue, while it waits.
	Place *list.Element
}

// Receipt is what is remembered of an allocation, so that its Idempotency-Key can be repeated.
type Receipt struct {
	unit.Allocation
	Key     string `json:"key"`
	Digest  string `json:"digest"`
	UnitID  string `json:"unit_id"`
	UnitKey string `json:"unit_key"`
	// Ended is why it is over, or empty.
	Ended string `json:"ended"`
}

// Receipt describes the unit's allocation.
func (u *Unit) Receipt() Receipt {
	a := u.Allocation
	return Receipt{Allocation: a.Allocation, Key: a.Key, Digest: a.Digest, UnitID: u.ID, UnitKey: u.Key}
}

// Cargo is the labels and user data that count now: the allocation's, or else the unit's own.
func (u *Unit) Cargo() (*map[string]string, *jsontext.Value) {
	if u.Allocation != nil {
		return &u.Allocation.Labels, &u.Allocation.UserData
	}
	return &u.Labels, &u.UserData
}

// Protected reports whether a stop waits for the unit.
func (u *Unit) Protected() bool { return u.Pod.Live() && (u.Allocation != nil || u.Pod.Busy) }

// Accepting reports whether the unit, as far as it alone goes, may be given new traffic or a caller.
func (u *Unit) Accepting() bool {
	return u.Pod.Wanted() && u.Pod.Status.Ready && !u.Pod.Status.Life.Refusing && u.Pod.Status.Life.Draining == ""
}

// Eligible reports whether the unit may be allocated.
func (s *State) Eligible(u *Unit) bool {
	return u.Workload.Kind == spec.Service && !u.Keyed && u.Accepting() && !u.Protected() && s.Nodes[u.Pod.Node].Connected
}

// Stock is a workload's eligible units and those who wait for one. Each unit stands on a shelf
// for every term that a selector can find it by, so a choice costs the same in a pool of any size.
type Stock struct {
	// Queue holds the waiting asks, oldest first.
	Queue list.List
	// Fresh means that a unit has been shelved since the queue was last served.
	Fresh bool
	// Again holds the asks whose claims have failed in this batch.
	Again []*Ask
	// Nodes counts the workload's live pods by node.
	Nodes map[string]int
	// Holders are the allocated units, by their allocation's Key.
	Holders map[string]*Unit

	shelves map[shelf]*list.List
}

type shelf struct {
	revision int
	term     term
}

// term is a label of a unit or of its node. The zero term finds any unit.
type term struct {
	ofNode      bool
	name, value string
}

func terms(labels map[string]string, region, zone string) []term {
	all := make([]term, 1, 3+len(labels))
	for name, value := range labels {
		all = append(all, term{false, name, value})
	}
	if region != "" {
		all = append(all, term{true, "region", region})
	}
	if zone != "" {
		all = append(all, term{true, "zone", zone})
	}
	return all
}

// Shelve puts a unit on its workload's shelves, or takes it off. It follows any change of what Eligible reads.
func (s *State) Shelve(u *Unit) {
	stock := &u.Workload.Stock
	for at, place := range u.places {
		stock.shelves[at].Remove(place)
		if stock.shelves[at].Len() == 0 {
			delete(stock.shelves, at)
		}
	}
	clear(u.places)
	if !s.Eligible(u) {
		return
	}
	if u.places == nil {
		u.places = map[shelf]*list.Element{}
	}
	node := s.Nodes[u.Pod.Node]
	for _, term := range terms(u.Labels, unit.Region(node.Labels), node.Labels["zone"]) {
		at := shelf{u.Revision(), term}
		if stock.shelves[at] == nil {
			stock.shelves[at] = list.New()
		}
		u.places[at] = stock.shelves[at].PushBack(u)
	}
	stock.Fresh = true
	s.Changed(u.Workload)
}

// Empty reports whether no unit is eligible.
func (k *Stock) Empty() bool { return len(k.shelves) == 0 }

// Choose finds the eligible unit that suits an ask: of the newest revision, the one that has been free for longest.
func (w *Workload) Choose(ask *Ask) *Unit {
	selector := ask.Selector
	wanted, revisions := terms(selector.Labels, selector.Region, selector.Zone), []int{selector.Revision}
	if selector.Revision == 0 {
		revisions = slices.Sorted(maps.Keys(w.Contents))
	}
	for _, revision := range slices.Backward(revisions) {
		var shortest *list.List
		for _, term := range wanted {
			units := w.Stock.shelves[shelf{revision, term}]
			if units == nil {
				shortest = nil
				break
			}
			if shortest == nil || units.Len() < shortest.Len() {
				shortest = units
			}
		}
		if shortest == nil {
			continue
		}
		for place := shortest.Front(); place != nil; place = place.Next() {
			u := place.Value.(*Unit)
			lacks := func(term term) bool { return u.places[shelf{revision, term}] == nil }
			if !slices.ContainsFunc(wanted, lacks) && !slices.Contains(ask.Avoid, u.Pod.Node) {
				return u
			}
		}
	}
	return nil
}
