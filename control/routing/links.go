package routing

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/multimap"
	"github.com/zero/zero/schemas/link"
)

// refresh derives a service again, and notes the differences.
func (t *Table) refresh(s *service, r *round) {
	current := s.workload.Current()
	if s.removed {
		current = nil
		delete(t.services, s.workload.ID)
	}
	if scaling := t.scalingOf(s.workload); current != s.current || !scaling.equal(s.scaling) {
		s.current, s.scaling, r.policies[s] = current, scaling, true
		t.redefine(s, r)
	}
	t.refreshGrants(s, r)
	endpoints := s.listEndpoints(t.state)
	changed := changedKeys(s.endpoints, endpoints)
	if s.shown != nil {
		changed = append(changed, r.unitKeys[s]...)
	}
	s.endpoints = endpoints
	if len(changed) > 0 {
		for node := range t.audience(s) {
			t.views[node].noteEndpoints(s, changed)
		}
	}
}

// redefine follows a new revision, a change of scaling, or the workload's removal.
func (t *Table) redefine(s *service, r *round) {
	for referrer := range t.referrers[s.workload.Key] {
		r.relink[referrer], r.policies[referrer] = true, true
	}
	shown := s.describe(t.state)
	if reflect.DeepEqual(shown, s.shown) {
		return
	}
	for node := range t.audience(s) {
		t.views[node].noteService(s)
	}
	s.shown = shown
	delete(t.public, s)
	if shown != nil && slices.ContainsFunc(shown.Ports, link.ServicePort.IsPublic) {
		t.public[s] = true
		for _, v := range t.views {
			v.noteService(s)
		}
	}
}

// relink resolves the connects of a service's live pods, and counts their nodes among the users of each target.
func (t *Table) relink(s *service, r *round, now time.Time) {
	uses, named := map[use]bool{}, map[string]bool{}
	resolved := map[*state.Content][]reach{}
	for _, at := range s.pods {
		if _, done := resolved[at.content]; !done {
			resolved[at.content] = t.resolve(s.workload, at.content)
			for _, connect := range at.content.Pod.Connects {
				if connect.Workload != "" {
					named[state.Key(cmp.Or(connect.Namespace, s.workload.Namespace), connect.Workload)] = true
				}
			}
		}
		uses[use{s, at.node, noPort}] = true
		for _, to := range resolved[at.content] {
			uses[use{to.target, at.node, to.listen.Name}] = true
		}
	}
	s.eachGateway(func(node string, g *record.Grant) { uses[use{s, node, g.PortName}] = true })
	for path := range s.named {
		multimap.Remove(t.referrers, path, s)
	}
	for path := range named {
		multimap.Add(t.referrers, path, s)
	}
	for u := range s.uses {
		if !uses[u] {
			t.count(u, -1, r)
		}
	}
	unaware, arrivals := map[*service]bool{}, map[string]bool{}
	for u := range uses {
		if !s.uses[u] && t.count(u, +1, r) && u.port != noPort {
			unaware[u.target], arrivals[u.node] = true, true
		}
	}
	s.uses, s.named = uses, named
	t.announce(s, unaware, arrivals, now)
}

// count adds or removes a use, and reports whether it was the first or the last of its kind.
func (t *Table) count(u use, by int, r *round) bool {
	s := u.target
	if s.users[u.node] == nil {
		s.users[u.node] = map[string]int{}
		multimap.Add(t.used, u.node, s)
		t.views[u.node].noteService(s)
	}
	ports, called := s.users[u.node], s.calledFrom(u.node)
	ports[u.port] += by
	if ports[u.port] != max(by, 0) {
		return false
	}
	if by < 0 {
		delete(ports, u.port)
	}
	if called != s.calledFrom(u.node) {
		t.views[u.node].noteService(s)
	}
	if len(ports) == 0 {
		delete(s.users, u.node)
		multimap.Remove(t.used, u.node, s)
		t.views[u.node].noteService(s)
	}
	if s.shown != nil {
		r.policies[s] = true
	}
	return true
}
