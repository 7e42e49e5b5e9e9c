package backuprun

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/zero/zero/control/backupplan"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/target"
	"github.com/zero/zero/internal/restic"
)

// pruning is what a prune has chosen.
type pruning struct {
	*task
	// needed and expired are snapshots' files, by repository.
	needed, expired map[string][]string
	// known lists the backups that are kept or dropped. Only a snapshot that is tagged with one of them is ever removed.
	known []string
	// putOff means that a repository was left for the next prune.
	putOff bool
}

// prune removes the records of the backups that are dropped, and only then their data.
func (t *task) prune(ctx context.Context, catalog target.Catalog) error {
	givenUp := func(id string) bool { return slices.Contains(t.setup.Dropped, id) }
	damaged := catalog.Damaged
	catalog.Damaged = slices.DeleteFunc(slices.Clone(damaged), givenUp)
	if err := catalog.Sound(); err != nil {
		return err
	}
	expired := backupplan.Expired(catalog.Records, t.setup.Policy, backupplan.InUse(t.Engine.View()))
	kept := slices.DeleteFunc(slices.Clone(catalog.Records), func(r *target.Record) bool { return slices.Contains(expired, r) })
	if err := t.note(ctx, func(tx *state.Tx) { backupplan.NoteRetention(tx, backupplan.IDs(kept), backupplan.IDs(expired)) }); err != nil {
		return err
	}
	for _, id := range append(backupplan.IDs(expired), damaged...) {
		if err := t.target.RemoveRecord(ctx, id); err != nil {
			return err
		}
	}
	p := pruning{
		task: t, needed: snapshotsOf(kept), expired: snapshotsOf(expired),
		known: append(backupplan.IDs(catalog.Records), t.setup.Dropped...),
	}
	if err := p.pruneRepositories(ctx, catalog); err != nil || p.putOff {
		return err
	}
	return t.note(ctx, backupplan.NotePruned)
}

func (p *pruning) pruneRepositories(ctx context.Context, catalog target.Catalog) error {
	var failed []string
	if newest, err := catalog.Find(""); err == nil && p.By == "" {
		failed = newest.Failed
	}
	stored, err := p.listRepositories(ctx, catalog)
	if err != nil {
		return err
	}
	failures := []error{p.target.RemovePartial(ctx)}
	for i, repository := range slices.Sorted(maps.Keys(stored)) {
		p.say(fmt.Sprintf("pruning repository %d of %d", i+1, len(stored)))
		if len(p.needed[repository]) == 0 && slices.Contains(failed, target.VolumeOf(repository)) {
			p.putOff = true // a first backup that was cut short goes on from what it has stored
			continue
		}
		if err := p.pruneRepository(ctx, repository, stored[repository]); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			failures = append(failures, fmt.Errorf("the repository %s: %w", repository, err))
		}
	}
	return summarize(slices.DeleteFunc(failures, func(err error) bool { return err == nil }))
}

func (p *pruning) listRepositories(ctx context.Context, catalog target.Catalog) (map[string][]target.Object, error) {
	objects, err := p.target.List(ctx, target.VolumesFolder)
	stored := map[string][]target.Object{}
	for _, object := range objects {
		if repository, ok := target.RepositoryOf(object.Name); ok {
			stored[repository] = append(stored[repository], object)
		}
	}
	_, last := target.GenerationOf(catalog.Repositories(p.setup.Damaged).Current(target.ControlRepository))
	for n := 1; n <= last && err == nil; n++ {
		repository := target.Generation(target.ControlRepository, n)
		stored[repository], err = p.target.List(ctx, repository+"/")
	}
	return stored, err
}

// sortSnapshots gives the files of a repository's snapshots that can go, and counts those that stay.
func (p *pruning) sortSnapshots(ctx context.Context, repository string, stored []target.Object) (unneeded []string, stay int, _ error) {
	var unnamed []string
	for _, object := range stored {
		switch file := object.Name; {
		case file != target.SnapshotFile(repository, path.Base(file)):
		case slices.Contains(p.needed[repository], file):
			stay++
		case slices.Contains(p.expired[repository], file):
			unneeded = append(unneeded, file)
		default:
			unnamed = append(unnamed, file)
		}
	}
	if len(unnamed) == 0 {
		return unneeded, stay, nil
	}
	var listed output
	command := restic.Command{Args: []string{"snapshots", "--json", "--quiet", "--no-lock"}, Output: &listed}
	if _, err := p.runRestic(ctx, repository, target.Read, command); err != nil {
		return nil, 0, err
	}
	snapshots, err := decode[[]struct {
		ID   string   `json:"id"`
		Tags []string `json:"tags"`
	}](&listed)
	stay += len(unnamed)
	for _, snapshot := range snapshots {
		file := target.SnapshotFile(repository, snapshot.ID)
		if slices.Contains(unnamed, file) && len(snapshot.Tags) == 1 && slices.Contains(p.known, snapshot.Tags[0]) {
			unneeded, stay = append(unneeded, file), stay-1
		}
	}
	return unneeded, stay, err
}

func (p *pruning) pruneRepository(ctx context.Context, repository string, stored []target.Object) error {
	unneeded, stay, err := p.sortSnapshots(ctx, repository, stored)
	if err != nil {
		return err
	}
	unused := stay == 0 && len(p.needed[repository]) == 0
	// After an earlier prune was cut short, or failed, only restic can tell what is unused.
	thorough := p.By != "" || p.Attempts > 0 || p.setup.Last(p.Kind).Error != ""
	if len(stored) == 0 || !unused && len(unneeded) == 0 && !thorough {
		return nil
	}
	if !p.lockForPrune(repository) { // a restore is reading it
		p.putOff = true
		return nil
	}
	defer p.unlock(repository)
	if err := p.checkWriter(ctx); err != nil {
		return err
	}
	if unused {
		if err := p.target.RemoveRepository(ctx, repository, stored); err != nil {
			return err
		}
		return p.note(ctx, func(tx *state.Tx) { backupplan.NoteDamage(tx, repository, false) })
	}
	// restic would remove the data of a snapshot that is gone, or give up, and a copy could no longer mend the repository.
	damaged := slices.Contains(p.setup.Damaged, repository)
	if !damaged {
		err = p.checkSnapshots(ctx, repository, p.needed[repository])
	}
	if err != nil {
		return err
	}
	for _, file := range unneeded {
		err = errors.Join(err, p.target.Remove(ctx, file))
	}
	if err == nil && !damaged {
		_, err = p.runRestic(ctx, repository, target.Prune, restic.Command{Args: []string{"prune", "--quiet"}})
	}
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
