package containers

import (
	"slices"
	"sync"
)

// podsPerShim trades memory against how many pods a dead shim takes with it.
const podsPerShim = 8

// shims decides which containers share a shim.
//
// A shim exits when its last container is deleted, whatever is being created in
// it, and two first creations would each start one. So a group's first creation
// and its last removal run exclusively, and an emptied group takes a new name.
type shims struct {
	mu      sync.Mutex
	groups  map[string][]*shimGroup // by family
	members map[string]*shimGroup   // by container
}

type shimGroup struct {
	family string
	// lock is held exclusively by a first creation or a last removal, and shared by the others.
	lock sync.RWMutex

	// These are guarded by shims.mu.
	name string
	pods map[string]string // of each member, created or not
	live map[string]bool   // members that keep the shim alive
}

// create runs a container's creation with the name of the shim that it is to use.
func (s *shims) create(id, pod, family string, run func(shim string) error) error {
	group := s.join(id, pod, family, func(g *shimGroup) bool { return g.hasRoomFor(pod) })
	for {
		if done, err := s.createIf(group, id, true, run); done {
			return err
		}
		if done, err := s.createIf(group, id, false, run); done {
			return err
		}
	}
}

// createIf creates the container if the group's shim is, or is not, running.
func (s *shims) createIf(group *shimGroup, id string, running bool, run func(shim string) error) (bool, error) {
	lock := sync.Locker(&group.lock)
	if running {
		lock = group.lock.RLocker()
	}
	lock.Lock()
	defer lock.Unlock()

	s.mu.Lock()
	if running != (len(group.live) > 0) {
		s.mu.Unlock()
		return false, nil
	}
	if !running {
		group.name = id
	}
	name := group.name
	s.mu.Unlock()

	if err := run(name); err != nil {
		return true, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	group.live[id] = true
	return true, nil
}

// remove runs a container's removal.
func (s *shims) remove(id string, run func() error) error {
	s.mu.Lock()
	group := s.members[id]
	s.mu.Unlock()
	if group == nil {
		return run()
	}
	group.lock.RLock()
	if s.leave(group, id, false) {
		defer group.lock.RUnlock()
	} else {
		group.lock.RUnlock()
		group.lock.Lock()
		defer group.lock.Unlock()
		s.leave(group, id, true)
	}
	if err := run(); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, id)
	delete(group.pods, id)
	if len(group.pods) == 0 {
		s.groups[group.family] = slices.DeleteFunc(s.groups[group.family], func(g *shimGroup) bool { return g == group })
		if len(s.groups[group.family]) == 0 {
			delete(s.groups, group.family)
		}
	}
	return nil
}

// leave stops a container from keeping its shim alive. Without the group's exclusive lock, it does so only if another remains.
func (s *shims) leave(group *shimGroup, id string, exclusive bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if othersRemain := len(group.live) > 1 || len(group.live) == 1 && !group.live[id]; !othersRemain && !exclusive {
		return false
	}
	delete(group.live, id)
	return true
}

// adopt records a container that an earlier agent created.
func (s *shims) adopt(id, pod, family, shim string) {
	group := s.join(id, pod, family, func(g *shimGroup) bool { return g.name == shim })
	group.name, group.live[id] = shim, true
}

// names lists those of the shims that some container needs.
func (s *shims) names() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := map[string]bool{}
	for _, group := range s.members {
		names[group.name] = true
	}
	return names
}

func (s *shims) join(id, pod, family string, suits func(*shimGroup) bool) *shimGroup {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.groups == nil {
		s.groups, s.members = map[string][]*shimGroup{}, map[string]*shimGroup{}
	}
	index := slices.IndexFunc(s.groups[family], suits)
	if index < 0 {
		index = len(s.groups[family])
		s.groups[family] = append(s.groups[family], &shimGroup{family: family, pods: map[string]string{}, live: map[string]bool{}})
	}
	group := s.groups[family][index]
	group.pods[id], s.members[id] = pod, group
	return group
}

func (g *shimGroup) hasRoomFor(pod string) bool {
	pods := map[string]bool{pod: true}
	for _, member := range g.pods {
		pods[member] = true
	}
	return len(pods) <= podsPerShim
}
