package agent

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/agent/worker"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

const sweepInterval = time.Minute

// maintain removes leftovers and unused images at intervals, and reports any change in the host's facts.
func (n *node) maintain(ctx context.Context, reported api.Host) {
	layout := n.layout
	for {
		keepImages := n.config.KeepUnusedImages
		if layout.DiskIsLow() {
			keepImages = min(keepImages, sweepInterval)
		}
		if err := errors.Join(n.sweep(ctx), n.images.Collect(ctx, n.neededImages(), keepImages)); err != nil && ctx.Err() == nil {
			slog.Warn("cannot remove the node's leftovers", "error", err)
		}
		for _, w := range n.all() {
			n.volumes.GrowShared(ctx, w.Volumes()) // in case that has failed
		}
		if facts := n.facts(); !reflect.DeepEqual(facts, reported) {
			reported = facts
			n.link.ReportHost(facts)
		}
		if !loop.Sleep(ctx, min(sweepInterval, max(keepImages/2, 100*time.Millisecond))) {
			return
		}
	}
}

// sweep removes what no pod owns. A pod journals its intent first, so whatever is listed and then found unowned is stale.
func (n *node) sweep(ctx context.Context) error {
	err := n.runtime.Sweep(ctx, n.ownsRun)
	for _, id := range n.keeper.Captures() {
		if !n.ownsRun(id) {
			err = errors.Join(err, n.keeper.Finish(ctx, id))
		}
	}
	isLive := func(id string) bool { return n.livePod(id) != nil }
	return errors.Join(err,
		fsutil.RemoveEntries(n.layout.Volatile(host.Pods), func(name string) bool { return isLive(name) || n.ownsRun(name) }),
		fsutil.RemoveEntries(n.layout.Volatile(host.Sandboxes), isLive), // a pod's link goes with its network namespace
		n.disks.Sweep(),
		n.volumes.Sweep(isLive),
	)
}

func (n *node) livePod(id string) *pod.Pod {
	if w := n.worker(id); w != nil && w.Pod().Stage != pod.Ended {
		return w.Pod()
	}
	return nil
}

// ownsRun reports whether an id names a pod's container or debugger that may exist.
func (n *node) ownsRun(id string) bool {
	podID, _, _ := strings.Cut(id, "-")
	if w := n.worker(podID); w != nil {
		if _, debugs := w.Debuggers()[id]; debugs {
			return true
		}
	}
	p := n.livePod(podID)
	return p != nil && p.HasRun(id)
}

func (n *node) ownsLogDir(name string) bool { return n.worker(worker.PodOfLogDir(name)) != nil }

func (n *node) usesImage(digest string) bool {
	runsIt := func(c spec.Container) bool { return c.Resolved.Digest == digest }
	for id, w := range n.all() {
		if slices.Contains(slices.Collect(maps.Values(w.Debuggers())), digest) {
			return true
		}
		if p := n.livePod(id); p != nil && (slices.ContainsFunc(p.Spec.Containers, runsIt) || w.SeedsFrom(digest)) {
			return true
		}
	}
	return false
}
