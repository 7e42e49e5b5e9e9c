package activity

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/network/nft"
)

// Pod is a pod whose connections are watched.
type Pod struct {
	Clock *Clock
	// Limit is how long it may go unused, and Due is called after each count that finds that it has. Due must not block.
	Limit time.Duration
	Due   func()
}

// Watcher counts the connections to a node's watched pods. It has no timer while there are none.
type Watcher struct {
	wake chan struct{}

	mu   sync.Mutex
	pods map[netip.Addr]*Pod
}

// NewWatcher watches no pod yet.
func NewWatcher() *Watcher {
	return &Watcher{wake: make(chan struct{}, 1), pods: map[netip.Addr]*Pod{}}
}

// Watch starts a pod's clock, and keeps it until stop is called.
func (w *Watcher) Watch(address netip.Addr, pod *Pod) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	pod.Clock.setWatched(true)
	w.pods[address] = pod
	loop.Wake(w.wake)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		pod.Clock.setWatched(false)
		if w.pods[address] == pod {
			delete(w.pods, address)
		}
	}
}

func (w *Watcher) watched() map[netip.Addr]*Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.pods)
}

// Run counts until the context ends. The node's own connections, probes among them, come from the gateway's address.
func (w *Watcher) Run(ctx context.Context, gateway netip.Addr, flows func() ([]nft.Flow, error)) {
	var seen map[uint32]bool
	for pause := time.Duration(0); loop.Sleep(ctx, pause); {
		pods, began := w.watched(), time.Now()
		if len(pods) == 0 {
			seen = nil
			select {
			case <-ctx.Done():
			case <-w.wake:
			}
			continue
		}
		all, err := flows()
		pause = max(time.Second, nft.PauseAfterFlows(time.Since(began)))
		if err != nil {
			slog.Warn("cannot count connections, so no unit stops for being unused", "error", err)
			pause = nft.MaxFlowsPause
			continue
		}
		seen = count(pods, all, seen, gateway, began)
	}
}

// count finds a pod in use if it has an open connection, or one that the last count did not see. It gives those that it saw.
func count(pods map[netip.Addr]*Pod, flows []nft.Flow, before map[uint32]bool, gateway netip.Addr, began time.Time) map[uint32]bool {
	seen, used := map[uint32]bool{}, map[*Pod]bool{}
	for _, flow := range flows {
		pod := pods[flow.Target.Addr()]
		if pod == nil {
			continue
		}
		seen[flow.ID] = true
		if flow.Open || !before[flow.ID] {
			used[pod] = used[pod] || flow.From != gateway || !pod.Clock.isProbe(flow.FromPort)
		}
	}
	for _, pod := range pods {
		pod.Clock.counted(began, used[pod])
		if pod.Clock.Unused() >= pod.Limit {
			pod.Due()
		}
	}
	return seen
}
