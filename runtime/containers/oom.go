package containers

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/pkg/protobuf/proto"

	"github.com/zero/zero/internal/loop"
)

// oomWatchers holds the channel that wakes each WatchOOMKills, by container.
type oomWatchers struct {
	mutex sync.Mutex
	wakes map[string]chan struct{}
}

func (w *oomWatchers) add(id string) (wake <-chan struct{}, remove func()) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.wakes == nil {
		w.wakes = map[string]chan struct{}{}
	}
	w.wakes[id] = make(chan struct{}, 1)
	return w.wakes[id], func() {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		delete(w.wakes, id)
	}
}

func (w *oomWatchers) wake(id string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	loop.Wake(w.wakes[id])
}

func (w *oomWatchers) wakeAll() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, wake := range w.wakes {
		loop.Wake(wake)
	}
}

// OOMKills reads how many of a container's processes the kernel has killed for memory. Exit code 137 alone could be any SIGKILL.
func (r *Runtime) OOMKills(id string) int {
	file := r.cgroups.memoryFile(id, "memory.oom_control")
	if r.cgroups.unified {
		file = r.cgroups.memoryFile(id, "memory.events")
	}
	text, _ := os.ReadFile(file)
	return int(numberAfter(string(text), "\noom_kill "))
}

// WatchOOMKills reports each rise of OOMKills, at most once a second, until the context ends. It needs RelayOOMEvents to run.
func (r *Runtime) WatchOOMKills(ctx context.Context, id string, report func(kills int)) {
	// On cgroup v1 the event comes before the kill, so the counter is read for some seconds after each.
	const readsAfterEvent = 10
	wake, remove := r.oomWatchers.add(id)
	defer remove()
	for reported, reads := 0, 0; ; reads-- {
		if kills := r.OOMKills(id); kills > reported {
			reported = kills
			report(kills)
		}
		if (reads > 0 || reported > 0) && !loop.Sleep(ctx, time.Second) {
			return
		}
		if reads > 0 {
			continue
		}
		select {
		case <-wake:
			reads = readsAfterEvent
		case <-ctx.Done():
			return
		}
	}
}

// RelayOOMEvents passes containerd's events on to WatchOOMKills until the context ends. One subscription serves all containers.
func (r *Runtime) RelayOOMEvents(ctx context.Context) {
	for {
		r.relayOOMEvents(ctx)
		if !loop.Sleep(ctx, time.Second) {
			return
		}
	}
}

func (r *Runtime) relayOOMEvents(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	envelopes, failed := r.client.Subscribe(ctx, `topic=="/tasks/oom"`)
	r.oomWatchers.wakeAll() // for the events that had no subscriber
	for {
		select {
		case envelope := <-envelopes:
			var event events.TaskOOM
			if proto.Unmarshal(envelope.Event.GetValue(), &event) == nil {
				r.oomWatchers.wake(event.ContainerID)
			}
		case err := <-failed:
			slog.Debug("the subscription to containerd's events has ended", "error", err)
			return
		}
	}
}
