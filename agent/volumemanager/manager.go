// Package volumemanager gives a node's pods their volumes, carries out control's operations on them, and reports both.
package volumemanager

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/volumes/disk"
)

// progressInterval is how often long work reports its progress. Quick work reports none.
const progressInterval = 250 * time.Millisecond

// Manager is safe for concurrent use.
type Manager struct {
	volumes *disk.Volumes
	report  func(link.Storage)
	// scratch holds restic's temporary files.
	scratch string

	mu       sync.Mutex
	reported link.Storage
	// operations is nil until control has said which there are.
	operations map[string]*operation
}

// Open takes over a node's volumes from whatever state they were left in. Report does not block.
func Open(layout host.Layout, tools disk.Tools, temporaries *disk.Temporaries, report func(link.Storage)) (*Manager, error) {
	tools.Thaw = []string{"/proc/self/exe", "thaw"}
	volumes, err := disk.OpenVolumes(layout.Stored(host.Volumes), layout.Volatile(host.Volumes), tools, temporaries)
	if err != nil {
		return nil, err
	}
	s := &Manager{volumes: volumes, report: report, reported: link.Storage{RoomMiB: -1}}
	s.scratch = layout.Stored("backup-scratch")
	if err := fsutil.Remove(s.scratch); err != nil {
		slog.Warn("cannot remove what an earlier backup has left", "error", err)
	}
	s.update(func() {})
	return s, nil
}

// update makes a change, and reports the whole if it differs. An operation's end and its effect are thus reported together.
func (s *Manager) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	now := link.Storage{Volumes: s.volumes.List(), RoomMiB: s.volumes.RoomMiB()}
	for _, id := range slices.Sorted(maps.Keys(s.operations)) {
		now.Operations = append(now.Operations, s.operations[id].status)
	}
	if !reflect.DeepEqual(now, s.reported) {
		s.reported = now
		s.report(now)
	}
}

// throttleProgress does some work, and passes on its latest progress now and then.
func throttleProgress(report func(string), work func(disk.Progress)) {
	var mu sync.Mutex
	var latest string
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(func(progress string) {
			mu.Lock()
			defer mu.Unlock()
			latest = progress
		})
	}()
	for {
		select {
		case <-done:
			return
		case <-time.After(progressInterval):
			mu.Lock()
			progress := latest
			mu.Unlock()
			report(progress)
		}
	}
}

// Attach gives a pod the directory of a volume, which it makes or grows as need be.
func (s *Manager) Attach(ctx context.Context, request disk.AttachRequest, report func(string)) (dir string, err error) {
	throttleProgress(report, func(note disk.Progress) { dir, err = s.volumes.Attach(ctx, request, note) })
	s.update(func() {})
	return dir, err
}

// FrozenSince reports whether a snapshot or an export has held a volume's writes back at any moment since a time.
func (s *Manager) FrozenSince(id string, since time.Time) bool {
	return s.volumes.FrozenSince(id, since)
}

// Release takes a volume from a pod, if that has it.
func (s *Manager) Release(id, pod string) error {
	defer s.update(func() {})
	return s.volumes.Release(id, pod)
}

// Sweep takes volumes from the pods that are not live, and removes what no operation needs. It never removes a volume.
func (s *Manager) Sweep(live func(pod string) bool) error {
	defer s.update(func() {})
	return s.volumes.Sweep(live, s.busy)
}

// busy reports whether a volume has an operation, or may have.
func (s *Manager) busy(volume string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.operations {
		if o.order.Volume.ID == volume {
			return true
		}
	}
	return s.operations == nil
}

// OpenViews shows several volumes as they all were at one instant. See disk.Volumes.OpenViews.
func (s *Manager) OpenViews(ctx context.Context, sources []disk.Source, report disk.Progress) (*disk.Views, error) {
	defer s.update(func() {})
	return s.volumes.OpenViews(ctx, sources, report)
}
