package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/stored"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// recordMigrations are those of a volume's record, whose format is that of its whole directory.
var recordMigrations stored.Migrations

// A volume's directory holds its record, and images that are named by an id and one of these suffixes.
const (
	recordName    = "volume.json"
	partialSuffix = ".partial" // being written, or needed only by this process
	stagedSuffix  = ".staged"  // whole, and waiting to become the volume's content
	imageSuffix   = ".ext4"    // the content, or a snapshot
	deletedSuffix = ".deleted" // a directory on its way out
)

// record says which image is a volume's content. Replacing it is the one step in which a volume changes.
type record struct {
	Format int `json:"format"`
	link.VolumeRef
	SizeMiB int    `json:"size_mib"`
	Content string `json:"content"`
	// Replaced is the image that was the content before.
	Replaced string `json:"replaced,omitzero"`
	// Superblock is set while the content is being grown, and is the one that it had before.
	Superblock []byte `json:"superblock,omitzero"`
}

// Tools are the paths of the programs that volumes need.
type Tools struct {
	Mkfs, Fsck, Resize string
	// Thaw is a command that calls ThawAfterParent.
	Thaw []string
}

// Volumes keeps a node's volumes: ext4 images whose every block is reserved.
// Each method can be cut short at any point, and is then safe to repeat.
type Volumes struct {
	dir, mounts string
	tools       Tools
	// temporaries may share the host's disk, and keep two callers from counting on the same free space.
	temporaries *Temporaries
	// step is called between the steps of a change, so that tests can end the process there.
	step func()
	// checkSnapshots is CheckSnapshotTarget, asked once and only when a volume is first mounted.
	checkSnapshots func() error
	// owner starts the uuids of the node's device-mapper devices.
	owner string
	// lastView numbers the views.
	lastView atomic.Int64

	mu      sync.Mutex
	volumes map[string]*volume
}

type volume struct {
	*Volumes
	id string
	// changing is a lock that is held for the length of a change. It is a channel, so that a wait for it can be cancelled.
	changing chan struct{}
	// agentMount guards the mount point of agentHolder, which a cancelled import may still be unmounting. Take it before changing.
	agentMount sync.Mutex

	// mapping guards the tables of its devices, and snapshots, which counts those of each. A view may outlast the content that it shows.
	mapping   sync.Mutex
	snapshots map[mapped]int

	// These change under both changing and mu. The record is zero while the volume has no content.
	record   record
	holders  []string
	usage    volumeUsage
	frozen   bool
	thawedAt time.Time
}

// OpenVolumes reads the volumes in a directory, thaws them, and clears away what an earlier process left half done.
// They are mounted under a second directory, which is in memory.
func OpenVolumes(dir, mounts string, tools Tools, temporaries *Temporaries) (*Volumes, error) {
	all := &Volumes{dir: dir, mounts: mounts, tools: tools, temporaries: temporaries, step: func() {}, volumes: map[string]*volume{},
		checkSnapshots: sync.OnceValue(CheckSnapshotTarget)}
	if err := errors.Join(fsutil.MakeDir(dir, 0o700, fsutil.Owner{}), fsutil.MakeDir(mounts, 0o700, fsutil.Owner{})); err != nil {
		return nil, err
	}
	owner, err := ownerOf(dir)
	if err != nil {
		return nil, err
	}
	all.owner = owner
	if err := all.adoptMounts(); err != nil {
		return nil, err
	}
	if err := all.sweepMapped(); err != nil { // volumes work all the same
		slog.Warn("cannot remove the devices that an earlier agent left", "error", err)
	}
	if err := fsutil.RemoveEntries(dir, func(name string) bool { return !strings.HasSuffix(name, deletedSuffix) }); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if spec.CheckName(entry.Name()) != nil { // such as lost+found, where the directory is a disk of its own
			continue
		}
		// One damaged volume must not keep the node's other pods down. Control shows it as lost.
		if err := all.volume(entry.Name()).load(); err != nil {
			slog.Error("cannot read a volume", "directory", filepath.Join(dir, entry.Name()), "error", err)
		}
	}
	return all, err
}

func (v *volume) load() error {
	if err := fsutil.RemoveEntries(v.path(""), func(name string) bool { return !strings.HasSuffix(name, partialSuffix) }); err != nil {
		return err
	}
	// An earlier process may have died between a rename and its sync, and this one is about to rely on the new name.
	if err := fsutil.SyncDir(v.path("")); err != nil {
		return err
	}
	read, err := stored.ReadJSON[record](v.path(recordName), recordMigrations)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := v.renameStaged(read.Content); err != nil {
		return err
	}
	v.record = *read
	return nil
}

func (all *Volumes) volume(id string) *volume {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.volumes[id] == nil {
		all.volumes[id] = &volume{Volumes: all, id: id, changing: make(chan struct{}, 1), snapshots: map[mapped]int{}}
	}
	return all.volumes[id]
}

// change does some work while it holds a volume's lock.
func (all *Volumes) change(ctx context.Context, id string, work func(*volume) error) error {
	v := all.volume(id)
	if err := v.lock(ctx); err != nil {
		return err
	}
	defer v.unlock()
	return work(v)
}

func (v *volume) lock(ctx context.Context) error {
	select {
	case v.changing <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (v *volume) unlock() { <-v.changing }

func (v *volume) contentPath() string { return v.path(v.record.Content + imageSuffix) }

func (v *volume) path(name string) string { return filepath.Join(v.dir, v.id, name) }

func (v *volume) set(change func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change()
}

func (v *volume) commit(next record) error {
	next.Format = recordMigrations.Format()
	data, err := json.Marshal(next)
	if err != nil {
		return err
	}
	v.step()
	if err := fsutil.WriteDurably(v.path(recordName), data, 0o600); err != nil {
		return err
	}
	v.set(func() { v.record = next })
	v.step()
	return nil
}

func (v *volume) mustExist() error {
	if v.record.Content == "" {
		return fmt.Errorf("the node has no readable volume in %s: put that directory back and restart the agent, "+
			"or import the volume's data", v.path(""))
	}
	return nil
}

// List describes the volumes, by id.
func (all *Volumes) List() (list []link.VolumeStatus) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(all.volumes)) {
		if v := all.volumes[id]; v.record.Content != "" {
			list = append(list, link.VolumeStatus{VolumeRef: v.record.VolumeRef, SizeMiB: v.record.SizeMiB,
				UsedMiB: v.usage.mib, InodesPercent: v.usage.inodesPercent})
		}
	}
	return list
}

// Sweep takes volumes from the holders that are not live, measures the others, and removes the staged images of those that are not busy.
// It passes over a volume that is being changed.
func (all *Volumes) Sweep(live, busy func(id string) bool) (err error) {
	all.mu.Lock()
	volumes := slices.Collect(maps.Values(all.volumes))
	all.mu.Unlock()
	for _, v := range volumes {
		select {
		case v.changing <- struct{}{}:
		default:
			continue
		}
		for _, holder := range slices.DeleteFunc(slices.Clone(v.holders), live) {
			err = errors.Join(err, v.release(holder))
		}
		if v.held() {
			v.measure(v.heldMount())
		}
		if !busy(v.id) {
			err = errors.Join(err, v.dropStaged())
		}
		v.unlock()
	}
	return err
}

func (v *volume) dropStaged() error {
	if v.record.Content == "" && v.has(recordName) { // it could not be read, and may name a staged image
		return nil
	}
	err := fsutil.RemoveEntries(v.path(""), func(name string) bool {
		return !strings.HasSuffix(name, stagedSuffix) || name == v.record.Content+stagedSuffix
	})
	_ = os.Remove(v.path("")) // only if it is empty
	return err
}

// Delete removes a volume that nothing holds, with its snapshots.
func (all *Volumes) Delete(ctx context.Context, id string) error {
	return all.change(ctx, id, func(v *volume) error {
		if err := v.mustBeFree(); err != nil {
			return err
		}
		trash := v.path("") + deletedSuffix
		if err := v.rename(v.path(""), trash); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		v.set(func() {
			v.record = record{}
			delete(all.volumes, id) // no id is used again
		})
		return fsutil.Remove(trash)
	})
}

// rename is durable when it returns.
func (v *volume) rename(from, to string) error {
	v.step()
	if err := os.Rename(from, to); err != nil {
		return err
	}
	v.step()
	return fsutil.SyncDir(filepath.Dir(to))
}
