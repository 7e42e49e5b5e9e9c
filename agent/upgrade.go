package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/pod"
)

// upgradeContainerd stops a containerd from before an upgrade, so that the new one is started. Shims and pods keep running.
func (n *node) upgradeContainerd(ctx context.Context) {
	old := containerdDaemon(n.layout).Outdated()
	if len(old) == 0 {
		return
	}
	// A new containerd forgets how containers have ended, so each pod first records the exits that came while the agent was away.
	waiting, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for n.hasUnseenExit(waiting) {
		time.Sleep(10 * time.Millisecond)
	}
	slog.Info("replacing containerd, as its program has changed")
	host.End(old)
}

func (n *node) hasUnseenExit(ctx context.Context) bool {
	for _, w := range n.all() {
		p := w.Pod()
		for i, c := range p.Containers {
			if c.Step != pod.Running {
				continue
			}
			if pid, err := n.runtime.PID(ctx, p.RunID(i)); err == nil && pid == 0 {
				return ctx.Err() == nil
			}
		}
	}
	return false
}
