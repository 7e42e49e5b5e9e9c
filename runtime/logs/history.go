package logs

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// History keeps the logs of withdrawn pods where they were written, for api.KeepLogsFor and within a share of the disk.
type History struct {
	dir string
	// loaded is closed once the pods of earlier agents are known.
	loaded chan struct{}
	grown  chan struct{}

	mu sync.Mutex
	// pods are oldest first. The lists are shared with readers, so each is only appended to or replaced.
	pods map[Owner][]*Pod
	// unsaved has the pods whose file could not be written, by their directories.
	unsaved map[string]*Pod
}

// NewHistory makes the history of a node's log directory. It must be run.
func NewHistory(dir string) *History {
	return &History{
		dir: dir, loaded: make(chan struct{}), grown: make(chan struct{}, 1), pods: map[Owner][]*Pod{}, unsaved: map[string]*Pod{},
	}
}

// Keep takes over the logs of a pod that has ended. It is safe to repeat, and a full disk does not fail it.
func (h *History) Keep(p Pod, now time.Time) {
	p.Format, p.Ended, p.WithdrawnAt = migrations.Format(), true, now.UTC()
	p.measure()
	if len(p.Containers) == 0 {
		return
	}
	h.save(&p)
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.ContainsFunc(h.pods[p.Owner], func(kept *Pod) bool { return kept.ID == p.ID }) {
		h.pods[p.Owner] = append(h.pods[p.Owner], &p)
	}
	loop.Wake(h.grown)
}

func (h *History) save(p *Pod) {
	err := p.save()
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.unsaved, p.Dir)
	if err != nil {
		h.unsaved[p.Dir] = p
	}
}

// Loaded is closed once Of gives all pods.
func (h *History) Loaded() <-chan struct{} { return h.loaded }

// Of lists a workload's pods, oldest first. The list must not be changed.
func (h *History) Of(owner Owner) []*Pod {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.pods[owner])
}

// Run loads what earlier agents kept, and then removes what is too old or too much, until the context ends.
// inUse reports whether a directory, given by its name, is that of a pod which has not been withdrawn.
func (h *History) Run(ctx context.Context, inUse func(name string) bool) {
	h.load(inUse)
	for {
		var disk unix.Statfs_t
		if unix.Statfs(h.dir, &disk) == nil {
			h.prune(time.Now(), diskSpace{total: int64(disk.Blocks) * disk.Bsize, free: int64(disk.Bavail) * disk.Bsize})
		}
		if !loop.Sleep(ctx, time.Second) { // many pods that end together share a pass
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-h.grown:
		case <-time.After(time.Minute):
		}
	}
}

// load also removes the directories that belong to nobody.
func (h *History) load(inUse func(name string) bool) {
	defer close(h.loaded)
	var found []*Pod
	err := fsutil.RemoveEntries(h.dir, func(name string) bool {
		if inUse(name) {
			return true
		}
		dir := filepath.Join(h.dir, name)
		p, err := loadPod(dir)
		if err == nil && !p.Ended { // a part of an access log that a killed agent had open
			h.Keep(*p, time.Now())
			return true
		}
		if err == nil {
			found = append(found, p)
			return true
		}
		if info, missing := os.Stat(filepath.Join(dir, podFile)); missing == nil { // a newer release's, perhaps
			slog.Warn("cannot read an ended pod's logs", "error", err)
			return info.Size() > 0 && time.Since(info.ModTime()) < api.KeepLogsFor
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.unsaved[dir] != nil
	})
	if err != nil {
		slog.Warn("cannot remove logs that belong to no pod", "error", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, pods := range h.pods { // those withdrawn meanwhile
		found = append(found, pods...)
	}
	slices.SortFunc(found, func(a, b *Pod) int { return a.WithdrawnAt.Compare(b.WithdrawnAt) })
	listed := map[string]bool{}
	clear(h.pods)
	for _, p := range found {
		if !listed[p.ID] {
			listed[p.ID], h.pods[p.Owner] = true, append(h.pods[p.Owner], p)
		}
	}
}

// replace puts a changed pod in the place of a workload's old one, or takes that out if the new one is nil.
func (h *History) replace(old, changed *Pod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	pods := h.pods[old.Owner]
	switch at := slices.Index(pods, old); {
	case changed != nil:
		pods = slices.Clone(pods)
		pods[at] = changed
	case at == 0:
		pods = pods[1:]
	default:
		pods = slices.Concat(pods[:at], pods[at+1:])
	}
	h.pods[old.Owner] = pods
	if len(pods) == 0 {
		delete(h.pods, old.Owner)
	}
	delete(h.unsaved, old.Dir)
}

func (h *History) remove(p *Pod) {
	h.replace(p, nil)
	removeLogs(p.Dir)
}

func removeLogs(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		slog.Warn("cannot remove an ended pod's logs", "error", err)
	}
}
