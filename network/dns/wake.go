package dns

import (
	"net/netip"
	"time"
)

// maxWakeWait is less than the five seconds after which resolvers give up.
const maxWakeWait = 4 * time.Second

// namedUnit is the unit that a name stands for, until changed is closed. It is zero for any other name.
type namedUnit struct {
	workloadID, key string
	address         netip.Addr
	// awaited means that a look-up wakes it, and waits. A unit never waits for itself.
	awaited bool
	changed <-chan struct{}
}

func (s *Server) lookAtUnit(from netip.Addr, name string) (none namedUnit) {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	if s.state.Pods[from] == nil {
		return none
	}
	short, _ := s.state.qualified(from, name)
	id, key := s.state.unitNamed(from, short)
	workload := s.state.Workloads[id]
	if workload == nil {
		return none
	}
	return namedUnit{id, key, workload.Units[key], workload.Awaited[key] && workload.Units[key] != from, s.changed}
}

// awaitUnit delays the answer for an awaited unit until it is ready, since it has no address at which a connection could be held.
// If it has waited, it gives the address that the name then has.
func (s *Server) awaitUnit(from netip.Addr, name string, caller *client) (none netip.Addr) {
	unit := s.lookAtUnit(from, name)
	if !unit.awaited || s.OnWait == nil || !tryAcquire(caller.forwards) {
		return none
	}
	defer func() { <-caller.forwards }()
	defer s.OnWait(unit.workloadID, unit.key)()
	for timeout := time.After(maxWakeWait); unit.awaited; unit = s.lookAtUnit(from, name) {
		select {
		case <-unit.changed:
		case <-timeout:
			return unit.address
		}
	}
	return unit.address
}
