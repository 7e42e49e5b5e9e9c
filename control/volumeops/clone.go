package volumeops

import (
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Clone copies the volume, or a snapshot if one is named, to a new volume on its node. That belongs to no workload until one adopts it.
func (r Request) Clone(tx *state.Tx, in api.Clone) (none Operation, _ error) {
	source, err := tx.Volume(r.Namespace, r.Name)
	if err != nil {
		return none, err
	}
	if err := CheckName(in.Name); err != nil {
		return none, api.InvalidField("name", "name", err.Error())
	}
	if err := checkCloneable(tx.View, []*state.Volume{source}); err != nil {
		return none, err
	}
	o := record.Operation{Operation: api.Operation{By: r.By}, Order: link.Operation{Group: tx.NewID()}}
	if in.Snapshot != "" {
		if err := pickSnapshot(source, &o, in.Snapshot); err != nil {
			return none, err
		}
	}
	return startClone(tx, source, &record.Volume{VolumeRef: link.VolumeRef{Name: in.Name}}, o)
}

// Fork gives a new unit copies of another's own volumes, all of one instant, on behalf of a token.
func Fork(tx *state.Tx, from, to *state.Unit, by string) error {
	w := from.Workload
	sources := slices.DeleteFunc(tx.KeyVolumes(w.Namespace, w.Name, from.Key), func(v *state.Volume) bool {
		_, _, name := v.Parts()
		return !slices.Contains(to.Content().Pod.UnitVolumes(), name) || v.Discarded || NeedsAdoption(v, w, from.ID)
	})
	if len(sources) == 0 {
		return api.Errorf(api.Conflict, "the unit %s has no volumes of its own to copy; they are made when it first starts", from.Key)
	}
	if err := checkCloneable(tx.View, sources); err != nil {
		return err
	}
	o := record.Operation{Operation: api.Operation{By: by}, Order: link.Operation{Group: tx.NewID()}}
	for _, source := range sources {
		_, _, name := source.Parts()
		made := &record.Volume{WorkloadID: w.ID, UnitID: to.ID, Keyed: true}
		made.Name = record.VolumePrefix(w.Name, to.Key) + name
		if _, err := startClone(tx, source, made, o); err != nil {
			return err
		}
	}
	return nil
}

// checkCloneable lets a volume have several clones under way, beside an operation that only reads it.
func checkCloneable(view state.View, sources []*state.Volume) error {
	sizeMiB := 0
	for _, v := range sources {
		if o := v.Operation; o.Replaces() || o != nil && o.Action == api.ActionMove {
			return checkIdle(v)
		}
		if err := checkPresent(view, v); err != nil {
			return err
		}
		sizeMiB += v.SizeMiB
	}
	if err := checkTogether(sources); err != nil {
		return err
	}
	if err := checkCopies(state.Nodes.Get(view, sources[0].Node)); err != nil {
		return err
	}
	if err := checkRoom(view, sources[0].Node, sizeMiB); err != nil {
		return err
	}
	return view.CheckDiskCap(sources[0].Namespace, sizeMiB)
}

func checkCopies(n *state.Node) error {
	if n.Protocol < link.ProtocolCopies {
		return api.Errorf(api.Conflict, "the agent of the node %s is too old to clone or move volumes; upgrade Zero there", n.Name)
	}
	return nil
}

// startClone completes and lists a volume that has only its name and owners.
func startClone(tx *state.Tx, source *state.Volume, made *record.Volume, o record.Operation) (Operation, error) {
	if taken := state.Volumes.Get(tx, state.Key(source.Namespace, made.Name)); taken != nil {
		if taken.Discarded {
			return Operation{}, api.Errorf(api.Conflict, "the volume %s of an earlier unit is still being deleted; try again", made.Name)
		}
		return Operation{}, api.Errorf(api.Conflict, "there is a volume %s already; delete it, or choose another name", made.Name)
	}
	made.ID, made.Namespace, made.Node, made.CreatedAt, made.Image = tx.NewID(), source.Namespace, source.Node, tx.Now.UTC(), source.Image
	o.Action, o.From, o.Node, o.SizeMiB = api.ActionClone, source.Name, source.Node, source.SizeMiB
	o.Order.Source, o.Order.Image = source.ID, imageDigest(source)
	return start(tx, tx.AddVolume(made), o), nil
}

func imageDigest(v *state.Volume) string {
	if v.Image == nil {
		return ""
	}
	return v.Image.Digest
}

// finishClone lets go on what has waited for a clone. A fork whose copy failed must not start with empty volumes in its place.
func finishClone(tx *state.Tx, v *state.Volume, o record.Operation) {
	if source := tx.VolumeWithID(o.Order.Source); source != nil && source.Operation != nil && !source.Operation.Order.Due {
		Advance(tx, source)
	}
	if o.Error == "" {
		DeleteDiscarded(tx, v)
		return
	}
	tx.RemoveVolume(v.Key())
	_, key, _ := v.Parts()
	if w := tx.WorkloadForVolume(v.Volume); w != nil {
		if u := tx.FindUnit(w, key); u != nil && u.ID == v.UnitID {
			tx.UpdateUnit(u, func(u *record.Unit) { u.ForkFailure = o.Error })
		}
	}
}
