package containers

import (
	"runtime"
	"strconv"
	"sync"
	"testing"
)

// A shim exits with its last container, whatever is being created in it, and two first creations would each start one.
func TestNoCreationRacesAShimsStartOrExit(t *testing.T) {
	type shim struct {
		containers int
		starting   bool
		exited     bool
	}
	var mu sync.Mutex
	running := map[string]*shim{}
	locked := func(do func()) {
		mu.Lock()
		do()
		mu.Unlock()
		runtime.Gosched()
	}
	var groups shims
	var pods sync.WaitGroup
	for pod := range 20 {
		pods.Go(func() {
			for run := range 200 {
				id, in := strconv.Itoa(pod)+"-"+strconv.Itoa(run), (*shim)(nil)
				_ = groups.create(id, id, "family", func(name string) error {
					locked(func() {
						in = running[name]
						if in == nil {
							in = &shim{starting: true}
							running[name] = in
						} else if in.starting {
							t.Errorf("%s is created while its shim starts", id)
						}
					})
					locked(func() {
						in.containers++
						if in.exited || in.containers > podsPerShim {
							t.Errorf("%s is created in a shim that is full or gone: %+v", id, in)
						}
						in.starting = false
					})
					return nil
				})
				runtime.Gosched()
				_ = groups.remove(id, func() error {
					runtime.Gosched()
					locked(func() { in.containers--; in.exited = in.containers == 0 })
					return nil
				})
			}
		})
	}
	pods.Wait()
	if len(groups.groups)+len(groups.members) > 0 {
		t.Errorf("left over: %v %v", groups.groups, groups.members)
	}
}
