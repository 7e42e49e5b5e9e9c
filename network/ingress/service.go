package ingress

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// sampleSize is how many local units, and how many others, are compared for one request.
	sampleSize = 4
	// avoidFor is how long a unit that took no connection is picked last.
	avoidFor = 5 * time.Second
)

// service picks among one workload's units, and counts what they have in hand.
type service struct {
	// routes are guarded by the table.
	routes []*route

	// watched means that WatchDemand reports it.
	watched atomic.Bool

	mu                sync.Mutex
	holds, holdsUnits bool
	units             map[string]*unit
	// local and remote hold the balanced units.
	local, remote []*unit
	// changed is closed, and replaced, by whatever may end a wait for a unit.
	changed chan struct{}
	demand  demand
}

// unit is guarded by its service. A new pod gets a new one.
type unit struct {
	Unit
	backends   map[target]*backend
	avoidUntil time.Time
	inFlight   int
	// demand counts the requests for this unit by name. It passes on to the next pod.
	demand *demand
	// unfinished counts the requests that a stop should wait for: all but streams that have begun.
	unfinished *atomic.Int64
}

func newService() *service { return &service{units: map[string]*unit{}, changed: make(chan struct{})} }

// setHolds takes nil for a service that is gone.
func (s *service) setHolds(config *Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds, s.holdsUnits = config != nil && config.Holds, config != nil && config.HoldsUnits
	watched := s.holds || s.holdsUnits || config != nil && config.Measured
	if before := s.watched.Swap(watched); watched && !before { // what it has served so far is no load now
		s.demand.add(0, time.Now())
		s.demand.busy = 0
	}
	s.announce()
}

func (s *service) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// replaceUnits is updateUnits for a whole list.
func (s *service) replaceUnits(all map[string]*Unit) (withdrawn []withdrawal) {
	changes := map[string]*Unit{}
	s.mu.Lock()
	for key := range s.units {
		changes[key] = nil
	}
	s.mu.Unlock()
	maps.Copy(changes, all)
	return s.updateUnits(changes)
}

// updateUnits lists the units that it takes out of balancing.
func (s *service) updateUnits(changes map[string]*Unit) (withdrawn []withdrawal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, next := range changes {
		u := s.units[key]
		replaced := u != nil && (next == nil || next.Address != u.Address)
		if replaced || u != nil && u.Balanced && !next.Balanced {
			withdrawn = append(withdrawn, u.withdraw())
		}
		switch {
		case next == nil:
			delete(s.units, key)
		case u == nil:
			s.units[key] = &unit{Unit: *next, demand: new(demand), unfinished: new(atomic.Int64)}
		case replaced:
			s.units[key] = &unit{Unit: *next, demand: u.demand, unfinished: new(atomic.Int64)}
		default:
			u.Unit, u.avoidUntil = *next, time.Time{}
		}
	}
	s.local, s.remote = s.local[:0], s.remote[:0]
	for _, u := range s.units {
		if u.Balanced && u.Local {
			s.local = append(s.local, u)
		} else if u.Balanced {
			s.remote = append(s.remote, u)
		}
	}
	s.announce()
	return withdrawn
}

// retireBackends closes the unit's connections as they fall idle, since an open one would carry requests past a stop.
func (u *unit) retireBackends() {
	for _, b := range u.backends {
		b.retire()
	}
	u.backends = nil
}

// choose gives the unit with the key, or for "" the least loaded of a sample, a local one first. It may be nil.
func (s *service) choose(port, key string, now time.Time) *unit {
	if key != "" {
		if u := s.units[key]; u != nil && u.serves(port) && !u.Awaited {
			return u
		}
		return nil
	}
	var best *unit
	for _, units := range [][]*unit{s.local, s.remote} {
		first, compared := rand.IntN(max(len(units), 1)), 0
		for i := 0; i < len(units) && compared < sampleSize; i++ {
			u := units[(first+i)%len(units)]
			if !u.serves(port) {
				continue
			}
			if !u.avoidUntil.After(now) {
				compared++
			}
			if best == nil || u.isBetterThan(best, now) {
				best = u
			}
		}
	}
	return best
}

func (u *unit) serves(port string) bool { return u.Address.IsValid() && u.Ports[port] != 0 }

func (u *unit) isBetterThan(other *unit, now time.Time) bool {
	if u.avoidUntil.After(now) || other.avoidUntil.After(now) {
		return u.avoidUntil.Before(other.avoidUntil)
	}
	return u.inFlight < other.inFlight
}

func (s *service) mayHold(key string) bool {
	if key == "" {
		return s.holds
	}
	u := s.units[key]
	return s.holdsUnits && u != nil && (u.Awaited || u.Balanced)
}

// pick is one request's use of a unit, until release.
type pick struct {
	unit       *unit
	backend    *backend
	unfinished *atomic.Int64
}

// acquire picks a unit. Its channel is nil unless the service holds requests, and is then closed when another try may do better.
func (s *service) acquire(port, key string, now time.Time) (_ pick, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mayHold(key) {
		changed = s.changed
	}
	u := s.choose(port, key, now)
	if u == nil {
		return pick{}, changed
	}
	to := target{address: netip.AddrPortFrom(u.Address, u.Ports[port]), tagged: key == "" && !u.Local}
	if u.backends[to] == nil {
		if u.backends == nil {
			u.backends = map[target]*backend{}
		}
		u.backends[to] = newBackend(to)
	}
	u.inFlight++
	u.unfinished.Add(1)
	return pick{u, u.backends[to], u.unfinished}, changed
}

func (s *service) release(u *unit, unreachable bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u.inFlight--
	if unreachable {
		u.avoidUntil = time.Now().Add(avoidFor)
	}
}
