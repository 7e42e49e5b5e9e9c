package backuprun

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/state"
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

// check has restic read each repository: all its data for a person who asks or after a failure, and otherwise a part at a time.
func (t *task) check(ctx context.Context, catalog target.Catalog) error {
	var failures []error
	if err := catalog.Sound(); err != nil {
		failures = append(failures, err)
	}
	needed, damaged := snapshotsOf(catalog.Records), false
	for i, repository := range slices.Sorted(maps.Keys(needed)) {
		t.say(fmt.Sprintf("reading repository %d of %d", i+1, len(needed)))
		failure := t.checkRepository(ctx, repository, needed[repository])
		if failure != nil {
			if _, err := t.target.ReadMarker(ctx); err != nil { // a target that is away is not damaged
				return summarize(append(failures, err))
			}
			failures, damaged = append(failures, fmt.Errorf("the repository %s: %w", repository, failure)), true
		}
		if err := t.note(ctx, func(tx *state.Tx) { backupplan.NoteDamage(tx, repository, failure != nil) }); err != nil {
			return err
		}
	}
	if damaged {
		return fmt.Errorf("%.520s; the backups in a damaged repository may not be restorable, and `zero backup run` takes one in a fresh "+
			"repository", summarize(failures))
	}
	return summarize(failures)
}

func (t *task) checkRepository(ctx context.Context, repository string, needed []string) error {
	if err := t.checkSnapshots(ctx, repository, needed); err != nil {
		return err
	}
	read := "--read-data"
	if t.By == "" && t.setup.Last(t.Kind).Error == "" && !slices.Contains(t.setup.Damaged, repository) {
		read = fmt.Sprintf("--read-data-subset=%d/%d", t.setup.Checks%checkedParts+1, checkedParts)
	}
	_, err := t.runRestic(ctx, repository, target.Read, restic.Command{Args: []string{"check", "--quiet", "--no-lock", "--no-cache", read}})
	return err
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
