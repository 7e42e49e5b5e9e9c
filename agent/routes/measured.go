package routes

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/schemas/link"
)

// Measured is what control wants the node to report the demand on.
type Measured struct {
	// Flows means that a service with pods has its connections counted, and Holds that callers may wait in the keeper.
	Flows, Holds bool
	// CPU gives the workload's id for each ready pod whose use counts.
	CPU map[string]string
	// Closings counts the times that a service was about to sleep. Each asks for a count of connections at once.
	Closings int
}

// measuring follows which of the model's services and pods are measured, at no cost for the others.
type measuring struct {
	known bool
	// counted holds the services whose connections count, and waking those that wake.
	counted         map[string]*nft.Service
	waking, closing map[string]bool
	cpu             map[string]string
	closings        int
	// touched means that one of them has changed since the last work.
	touched bool
}

func newMeasuring() measuring {
	return measuring{counted: map[string]*nft.Service{}, waking: map[string]bool{}, closing: map[string]bool{}, cpu: map[string]string{}}
}

// setIf adds or removes an entry, and reports whether there was or is one.
func setIf[V any](entries map[string]V, key string, value V, wanted bool) bool {
	_, had := entries[key]
	delete(entries, key)
	if wanted {
		entries[key] = value
	}
	return had || wanted
}

func (s *measuring) noteService(id string, service *link.Service, rules *nft.Service) {
	if service == nil {
		service = new(link.Service)
	}
	if service.Closing && !s.closing[id] {
		s.closings++
	}
	setIf(s.closing, id, true, service.Closing)
	counted := setIf(s.counted, id, rules, service.Measured && len(rules.Units) > 0)
	waking := setIf(s.waking, id, true, service.Wakes || service.WakesUnits)
	s.touched = s.touched || counted || waking
}

func (s *measuring) notePod(id string, p *pod, policy *link.Policy) {
	if policy == nil {
		policy = new(link.Policy)
	}
	measured := setIf(s.cpu, id, policy.WorkloadID, policy.MeasuresCPU && p != nil && p.ready)
	s.touched = s.touched || measured
}

// takeMeasured gives nil if nothing has changed.
func (s *measuring) takeMeasured() *Measured {
	if s.known && !s.touched {
		return nil
	}
	s.known, s.touched = true, false
	return &Measured{Flows: len(s.counted) > 0, Holds: len(s.waking) > 0, CPU: maps.Clone(s.cpu), Closings: s.closings}
}

// Measured gives each new state once the firewall has it, or the latest of several.
func (r *Routes) Measured() <-chan Measured { return r.measured }

func (r *Routes) announceMeasured(measured *Measured) {
	if measured == nil {
		return
	}
	select {
	case <-r.measured:
	default:
	}
	r.measured <- *measured
}

// Connection is a flow to a measured service that starts on this node or enters the cluster here. The proxy counts its own.
type Connection struct {
	ID         uint32
	WorkloadID string
	Open       bool
	// Held means that it leads to the keeper, which has no unit for it now.
	Held bool
}

// Connections lists them. It takes longer the more flows the machine has.
func (r *Routes) Connections() (connections []Connection, _ error) {
	r.mutex.Lock()
	counted, holder, hasCallers := maps.Clone(r.model.measuring.counted), r.model.holder(), r.model.callsCounted()
	r.mutex.Unlock()
	flows, err := r.table.Flows(!hasCallers)
	if err != nil {
		return nil, err
	}
	byUnit, byFrontend := map[netip.Addr]string{}, map[nft.Frontend]string{}
	for id, rules := range counted {
		for _, unit := range rules.Units {
			byUnit[unit] = id
		}
		for frontend := range rules.Frontends {
			byFrontend[frontend] = id
		}
	}
	for _, flow := range flows {
		id, held := byUnit[flow.Target.Addr()], false
		switch {
		case flow.Target == holder:
			frontend := nft.Frontend{Address: flow.To, Port: flow.Port}
			if byFrontend[frontend] == "" {
				frontend.Address = netip.Addr{}
			}
			id = byFrontend[frontend]
			held = id != "" && slices.Contains(counted[id].Frontends[frontend].Balanced, holder)
		case flow.To != flow.Target.Addr():
		// Of the flows to a unit's own address, probes, the proxy and the keeper use the node's address, and other nodes count theirs.
		case flow.From == r.gateway || !r.config.Firewall.Subnet.Contains(flow.From):
			continue
		}
		if id != "" {
			connections = append(connections, Connection{flow.ID, id, flow.Open, held})
		}
	}
	return connections, nil
}

// callsCounted reports whether a pod of the node may dial a counted service's units at their own addresses.
func (m *model) callsCounted() bool {
	for _, policy := range m.policies {
		if slices.ContainsFunc(policy.Reaches, func(reach link.Reach) bool { return m.measuring.counted[reach.WorkloadID] != nil }) {
			return true
		}
	}
	return false
}
