package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func revisionKey(workloadID string, number int) string { return workloadID + "/" + NumberKey(number) }

// AddRevision numbers and stores a revision, and makes it the workload's current one.
func (tx *Tx) AddRevision(key string, revision api.Revision, content *Content) *Workload {
	w := *Workloads.Get(tx, key)
	w.Workload = new(*w.Workload)
	last := w.Revision
	w.Revision = tx.Next(last)
	if w.Revision > max(last+1, w.FirstRevision) {
		w.Gaps = append(slices.Clip(w.Gaps), record.Gap{From: last, To: w.Revision})
	}
	for _, digest := range content.PushedImages() {
		if !slices.Contains(w.PushedImages, digest) {
			w.PushedImages = append(slices.Clip(w.PushedImages), digest)
		}
	}
	contents := map[int]*Content{w.Revision: content}
	maps.Copy(contents, w.Contents)
	w.Contents, revision.Revision = contents, w.Revision
	history.Add(tx, object{kindRevision, revisionKey(w.ID, w.Revision), &revision})
	history.Add(tx, object{kindContent, revisionKey(w.ID, w.Revision), content.Pod})
	return tx.putWorkload(key, &w)
}

// ReleaseContents drops from memory the revisions that a workload no longer uses.
func (tx *Tx) ReleaseContents(key string) {
	w := *Workloads.Get(tx, key)
	if len(w.Contents) == 1 {
		return
	}
	used := revisionsInUse(w.Workload, Units.List(tx, key+"/"))
	if len(used) < len(w.Contents) {
		w.Contents = maps.Clone(w.Contents)
		maps.DeleteFunc(w.Contents, func(number int, _ *Content) bool { return !used[number] })
		tx.putWorkload(key, &w)
	}
}

func revisionsInUse(w *record.Workload, units []*UnitRow) map[int]bool {
	used := map[int]bool{w.Revision: true, w.Target(): true, cmp.Or(w.Fallback, w.Revision): true}
	for _, u := range units {
		used[u.revision(w)] = true
	}
	return used
}

// ReadRevision reads any of a workload's revisions, with its content.
func ReadRevision(from Source, workloadID string, number int) (api.Revision, error) {
	revision, err := get[api.Revision](from, kindRevision, revisionKey(workloadID, number))
	if err != nil {
		return api.Revision{}, err
	}
	revision.Pod, err = get[spec.Pod](from, kindContent, revisionKey(workloadID, number))
	return *revision, err
}

// ReadRevisions lists a workload's revisions, oldest first, without their content.
func ReadRevisions(from Source, workloadID string) (revisions []api.Revision, err error) {
	err = scan(from, kindRevision, workloadID+"/", func(_ string, revision *api.Revision) error {
		revisions = append(revisions, *revision)
		return nil
	})
	return revisions, err
}
