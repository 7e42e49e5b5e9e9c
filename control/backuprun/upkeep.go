package backuprun

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/target"
	"github.com/zero/zero/internal/restic"
)

// checkedParts is how many scheduled checks it takes to read all the data.
const checkedParts = 4

// snapshotsOf gives the files of all the snapshots that some records name, by repository.
func snapshotsOf(records []*target.Record) map[string][]string {
	files := map[string][]string{}
	for _, record := range records {
		for repository, snapshots := range record.Snapshots() {
			for _, snapshot := range snapshots {
				files[repository] = append(files[repository], target.SnapshotFile(repository, snapshot))
			}
		}
	}
	return files
}

// checkCatalog refuses a list of backups that cannot be all of them.
func (t *task) checkCatalog(catalog target.Catalog) error {
	if err := catalog.Sound(); err != nil {
		return err
	}
	if _, err := catalog.Find(t.setup.Newest); err != nil && t.setup.Newest != "" {
		return fmt.Errorf("the record of the last backup, %s, is gone from the target; take another with `zero backup run`", t.setup.Newest)
	}
	return nil
}

// check has restic read each repository: all its data for a person who asks or after a failure, and otherwise a part at a time.
func (t *task) check(ctx context.Context, catalog target.Catalog) error {
	var failures []error
	if err := t.checkCatalog(catalog); err != nil {
		failures = append(failures, err)
	}
	args := []string{"check", "--quiet", "--no-lock", "--read-data"}
	if t.By == "" && t.setup.Last(t.Kind).Error == "" {
		args[3] = fmt.Sprintf("--read-data-subset=%d/%d", t.setup.Checks%checkedParts+1, checkedParts)
	}
	needed := snapshotsOf(catalog.Records)
	for i, repository := range slices.Sorted(maps.Keys(needed)) {
		t.say(fmt.Sprintf("reading repository %d of %d", i+1, len(needed)))
		err := t.checkSnapshots(ctx, repository, needed[repository])
		if err == nil {
			_, err = t.runRestic(ctx, repository, target.Read, restic.Command{Args: args})
		}
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			failures = append(failures, fmt.Errorf("the repository %s: %w", repository, err))
		}
	}
	return summarize(failures)
}

func (t *task) checkSnapshots(ctx context.Context, repository string, needed []string) error {
	objects, err := t.target.List(ctx, target.SnapshotFile(repository, ""))
	if err != nil {
		return err
	}
	for _, file := range needed {
		if !slices.ContainsFunc(objects, func(object target.Object) bool { return object.Name == file }) {
			return fmt.Errorf("its snapshot %.8s is gone", path.Base(file))
		}
	}
	return nil
}

// prune removes the records that have expired, and only then whatever no record names.
func (t *task) prune(ctx context.Context, catalog target.Catalog) error {
	if err := t.checkCatalog(catalog); err != nil {
		return err
	}
	expired := backupplan.Expired(catalog.Records, t.setup.Policy, backupplan.InUse(t.Engine.View()))
	for _, record := range expired {
		if err := t.target.RemoveRecord(ctx, record.ID); err != nil {
			return err
		}
	}
	var failed []string
	if newest, err := catalog.Find(""); err == nil && t.By == "" {
		failed = newest.Failed
	}
	needed := snapshotsOf(slices.DeleteFunc(catalog.Records, func(r *target.Record) bool { return slices.Contains(expired, r) }))
	stored, err := t.listRepositories(ctx)
	if err != nil {
		return err
	}
	failures := []error{t.target.RemovePartial(ctx)}
	for i, repository := range slices.Sorted(maps.Keys(stored)) {
		t.say(fmt.Sprintf("pruning repository %d of %d", i+1, len(stored)))
		if len(needed[repository]) == 0 && slices.Contains(failed, target.VolumeOf(repository)) {
			continue // a first backup that was cut short goes on from what it has stored
		}
		if err := t.pruneRepository(ctx, repository, stored[repository], needed[repository]); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			failures = append(failures, fmt.Errorf("the repository %s: %w", repository, err))
		}
	}
	return summarize(slices.DeleteFunc(failures, func(err error) bool { return err == nil }))
}

func (t *task) listRepositories(ctx context.Context) (map[string][]target.Object, error) {
	own, ownErr := t.target.List(ctx, target.ControlRepository+"/")
	objects, err := t.target.List(ctx, target.VolumesFolder)
	stored := map[string][]target.Object{target.ControlRepository: own}
	for _, object := range objects {
		if repository, ok := target.RepositoryOf(object.Name); ok {
			stored[repository] = append(stored[repository], object)
		}
	}
	return stored, errors.Join(ownErr, err)
}

func (t *task) pruneRepository(ctx context.Context, repository string, stored []target.Object, needed []string) error {
	var unneeded []string
	for _, object := range stored {
		if object.Name == target.SnapshotFile(repository, path.Base(object.Name)) && !slices.Contains(needed, object.Name) {
			unneeded = append(unneeded, object.Name)
		}
	}
	// After an earlier prune was cut short, or failed, only restic can tell what is unused.
	thorough := t.By != "" || t.Attempts > 0 || t.setup.Last(t.Kind).Error != ""
	if len(stored) == 0 || len(needed) > 0 && len(unneeded) == 0 && !thorough {
		return nil
	}
	if !t.lockForPrune(repository) { // a restore is reading it, and the next prune will do
		return nil
	}
	defer t.unlock(repository)
	if err := t.checkWriter(ctx); err != nil {
		return err
	}
	if len(needed) == 0 {
		return t.target.RemoveRepository(ctx, repository, stored)
	}
	if err := t.checkSnapshots(ctx, repository, needed); err != nil { // restic would remove its data, and a copy could no longer mend it
		return err
	}
	for _, file := range unneeded {
		if err := t.target.Remove(ctx, file); err != nil {
			return err
		}
	}
	_, err := t.runRestic(ctx, repository, target.Prune, restic.Command{Args: []string{"prune", "--quiet"}})
	return err
}

func (r *Runner) lockForPrune(repository string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.readers[repository] != 0 {
		return false
	}
	r.readers[repository] = -1
	return true
}

func (r *Runner) lockForRestore(repository string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.readers[repository] < 0 {
		return false
	}
	r.readers[repository]++
	return true
}

func (r *Runner) unlock(repository string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readers[repository]--
	if r.readers[repository] <= 0 {
		delete(r.readers, repository)
	}
}
