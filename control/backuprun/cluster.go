package backuprun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/restore"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/target"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/restic"
	"github.com/zero/zero/schemas/api"
)

// Recovery is a backup from which a whole cluster is restored.
type Recovery struct {
	*target.Record
	location api.BackupLocation
	target   *target.Target
	// earlier are the backups up to and with this one.
	earlier []*target.Record
	restic  *restic.Program
}

// OpenRecovery finds a backup by its id, or the newest for an empty one. Nothing in a recovery writes to the target.
func OpenRecovery(ctx context.Context, location api.BackupLocation, recoveryKey, id string) (_ *Recovery, err error) {
	r := &Recovery{location: location}
	r.target, err = target.Open(location, recoveryKey)
	if err != nil {
		return nil, err
	}
	catalog, err := r.target.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	if err := catalog.CheckChoice(id); err != nil {
		return nil, err
	}
	r.Record, err = catalog.Find(id)
	if err != nil {
		return nil, err
	}
	r.earlier = catalog.Records[:slices.Index(catalog.Records, r.Record)+1]
	if warnings := r.Warnings(); id == "" && len(warnings) > 0 {
		return nil, fmt.Errorf("%.2000s; name a backup with --backup: %s is the newest", strings.Join(warnings, "; "), r.ID)
	}
	r.restic, err = restic.Find(ctx)
	return r, err
}

// Warnings has one for each volume that would come from a copy whose command had failed.
func (r *Recovery) Warnings() (warnings []string) {
	for _, key := range r.Failed {
		namespace, name, _ := strings.Cut(key, "/")
		copies := target.Catalog{Records: r.earlier}.Copies(namespace, name)
		if len(copies) > 0 && copies[len(copies)-1].CommandFailed {
			warnings = append(warnings, target.Listed(copies).Warning(copies[len(copies)-1].Backup))
		}
	}
	return warnings
}

// Dump writes the backup's target.StoreFile or target.KeyFile.
func (r *Recovery) Dump(ctx context.Context, name, scratch string, to io.Writer) error {
	snapshot := map[string]string{target.StoreFile: r.Store, target.KeyFile: r.Key}[name]
	return r.restic.Run(ctx, restic.Command{
		Args: []string{"dump", "--no-lock", snapshot, "/" + name}, Password: r.target.RecoveryKey(), Scratch: scratch, Output: to,
		Repository: r.target.Serve(r.ControlRepository(), target.Read, new(atomic.Int64)),
	})
}

// Recovered is what becomes of a restored cluster's volumes, which are named as NAMESPACE/NAME.
type Recovered struct {
	// Volumes are restored as nodes join. Older are those of them that come from an earlier backup.
	Volumes, Older []string
	// Empty had opted out, and start afresh. Lost are in no backup.
	Empty, Lost []string
}

// Adjust makes a store that was just loaded that of a cluster whose machines are all gone. No node is left to disagree, so nothing waits
// to be confirmed.
func (r *Recovery) Adjust(tx *state.Tx, vault *auth.Vault) (result Recovered, _ error) {
	for _, n := range state.Nodes.List(tx, "") {
		if err := commands.ForgetNode(tx, n); err != nil {
			return result, err
		}
	}
	if _, err := restore.Confirm(tx, restore.Review(tx.View).Digest); err != nil {
		return result, err
	}
	newest := map[string]target.Copy{}
	for _, backup := range r.earlier {
		for _, volume := range backup.Volumes {
			newest[volume.NamespaceID+"/"+volume.Name] = volume
		}
	}
	for _, v := range state.Volumes.List(tx, "") {
		source, found := newest[state.Namespaces.Get(tx, v.Namespace).ID+"/"+v.Name]
		switch {
		case backupplan.Excluded(tx.View, v) && !v.SetAside():
			result.Empty = append(result.Empty, v.Key())
			tx.RemoveVolume(v.Key())
		case found && (source.Backup == r.ID || slices.Contains(r.Failed, v.Key()) && isCopyOf(tx.View, source, v)):
			result.Volumes = append(result.Volumes, v.Key())
			if source.Backup != r.ID {
				result.Older = append(result.Older, v.Key())
			}
			tx.UpdateVolume(v.Key(), func(v *record.Volume) {
				v.Missing, v.SizeMiB, v.Pending = true, max(v.SizeMiB, source.SizeMiB), record.PendingRestore{Backup: source.Backup}
			})
		case v.SizeMiB == 0:
			tx.RemoveVolume(v.Key())
		default:
			result.Lost = append(result.Lost, v.Key())
		}
	}
	link, err := newLink(vault, r.location, r.target, "")
	backupplan.SetRestoredFrom(tx, link)
	return result, err
}

// isCopyOf tells a volume's copies from those of one that had its name earlier, under another owner.
func isCopyOf(view state.View, source target.Copy, v *state.Volume) bool {
	first, _ := target.GenerationOf(source.Repository)
	return first == repositoryOf(view, v) || source.TakenAt.After(v.CreatedAt)
}

const (
	// restoresPerNode leaves volumes for the nodes that join later.
	restoresPerNode = 2
	pendingPoll     = 500 * time.Millisecond
)

var pendingRetries = loop.Backoff{First: 2 * time.Second, Max: 10 * time.Minute}

func isPending(v *state.Volume) bool { return v.Missing && v.Pending.Backup != "" }

// restorePending restores the volumes that Adjust has left to be, as nodes join. Each is tried until it is there, or is deleted.
// One whose files do not fit is tried with the size that they need, and not again if there is none.
// Only Adjust makes such volumes, so this ends for good when none is left.
func (r *Runner) restorePending(ctx context.Context) {
	var fetching sync.WaitGroup
	defer fetching.Wait()
	tries, notBefore := map[string]int{}, map[string]time.Time{}
	sizes := neededSizes{mib: map[string]int{}}
	for {
		pending := slices.DeleteFunc(state.Volumes.List(r.Engine.View(), ""), func(v *state.Volume) bool { return !isPending(v) })
		if len(pending) == 0 {
			return
		}
		for _, v := range pending {
			if v.Operation != nil { // the wait counts from its end
				notBefore[v.ID] = time.Now().Add(pendingRetries.After(max(1, tries[v.ID])))
			}
			if _, hopeless := sizes.get(v.ID); hopeless || time.Now().Before(notBefore[v.ID]) {
				continue
			}
			view := r.Engine.View()
			home, err := backupplan.Home(view, v)
			if err == nil && home.Connected() && len(view.BusyVolumesOn(home.Name)) < restoresPerNode {
				tries[v.ID]++
				notBefore[v.ID] = time.Now().Add(pendingRetries.After(tries[v.ID]))
				err = r.beginPending(ctx, v, home.Name, &sizes, &fetching)
			}
			r.noteObstacle(ctx, v, err)
		}
		if !loop.Sleep(ctx, pendingPoll) {
			return
		}
	}
}

// neededSizes has, by their ids, the sizes of the volumes whose files did not fit. It is 0 if no size is known to help.
type neededSizes struct {
	mu  sync.Mutex
	mib map[string]int
}

func (s *neededSizes) get(id string) (mib int, hopeless bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	mib, failed := s.mib[id]
	return mib, failed && mib == 0
}

func (s *neededSizes) set(id string, mib int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mib[id] = mib
}

func (r *Runner) beginPending(ctx context.Context, v *state.Volume, node string, sizes *neededSizes, fetching *sync.WaitGroup) error {
	from, catalog, err := r.Catalog(ctx)
	if err != nil {
		return err
	}
	copies := catalog.Copies(v.Namespace, v.Name)
	i := slices.IndexFunc(copies, func(c target.Copy) bool { return c.Backup == v.Pending.Backup })
	if i < 0 {
		return errors.New("the target no longer has that backup")
	}
	restore := Restore{Request: volumeops.Request{Namespace: v.Namespace, Name: v.Name}, Target: from, Source: copies[i], Node: node}
	restore.SizeMiB, _ = sizes.get(v.ID)
	var o volumeops.Operation
	if _, err := r.Engine.Update(ctx, func(tx *state.Tx) (err error) {
		if now := tx.VolumeWithID(v.ID); now == nil || !isPending(now) {
			return errors.New("it has been restored or deleted meanwhile")
		}
		o, err = r.BeginRestore(tx, restore)
		return err
	}); err != nil {
		return err
	}
	fetching.Go(func() {
		err := r.fetch(ctx, restore, o)
		if small, ok := errors.AsType[tooSmall](err); ok {
			sizes.set(v.ID, small.needsMiB)
			if small.needsMiB > 0 {
				err = fmt.Errorf("its files do not fit in %d MiB, so it is to get %d MiB", small.sizeMiB, small.needsMiB)
			}
		}
		r.noteObstacle(ctx, v, err)
	})
	return nil
}

// noteObstacle keeps why a pending volume is not restored yet, if there is a cause and it is a new one.
func (r *Runner) noteObstacle(ctx context.Context, v *state.Volume, cause error) {
	if cause == nil || describe(cause) == v.Pending.Obstacle {
		return
	}
	// If this fails, the next try notes it.
	_, _ = r.Engine.Update(ctx, func(tx *state.Tx) error {
		if now := tx.VolumeWithID(v.ID); now != nil && isPending(now) {
			tx.UpdateVolume(now.Key(), func(v *record.Volume) { v.Pending.Obstacle = describe(cause) })
		}
		return nil
	})
}
