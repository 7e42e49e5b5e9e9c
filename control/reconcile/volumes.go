package reconcile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/link"
)

// settleVolumes stops the pods whose volumes are to be replaced, and frees the volumes of those that have ended.
func (p *pass) settleVolumes() {
	if !p.w.Stateful {
		return
	}
	p.mounting = map[string]*state.Unit{}
	for _, u := range p.units {
		if u.Pod.Live() && len(u.Content().Pod.Volumes) > 0 {
			p.mounting[u.VolumeKey()] = u
		}
	}
	for _, v := range p.tx.VolumesOf(p.w.Namespace, p.w.Name) {
		_, key, _ := v.Parts()
		switch u, o := p.mounting[key], v.Operation; {
		case u.Mounts(v) && o.Replaces() && u.Run != nil:
			cutShort(p.tx, u, string(o.Action), fmt.Sprintf("stopped for the %s of the volume %s", o.Action, v.Name))
		case u.Mounts(v) && o.Replaces():
			transition.StopPod(p.tx, u, string(o.Action))
		case u.Mounts(v):
		case v.SizeMiB == 0 && o == nil: // its pod never came as far as making it, so it ties the unit to nothing
			p.tx.RemoveVolume(v.Key())
		default:
			if v.RequestedMiB > 0 {
				v = p.tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.RequestedMiB = 0 })
			}
			if o.Replaces() && !o.Order.Due {
				volumeops.Advance(p.tx, v)
			}
		}
	}
}

// formerIDs gives, by key, the ids of the units that scaling down has removed: each comes back as the unit that its volumes belong to.
func (p *pass) formerIDs() map[string]string {
	ids := map[string]string{}
	for _, v := range p.tx.VolumesOf(p.w.Namespace, p.w.Name) {
		if _, key, _ := v.Parts(); v.WorkloadID == p.w.ID && v.UnitID != "" && !v.Keyed {
			ids[key] = v.UnitID
		}
	}
	return ids
}

// awaitVolumes says why a unit's volumes keep it from having a pod, if they do.
func (p *pass) awaitVolumes(u *state.Unit) (none state.PlacementFailure) {
	if len(u.Content().Pod.Volumes) == 0 {
		return none
	}
	waiting := func(format string, args ...any) state.PlacementFailure {
		return state.PlacementFailure{Transient: true, Reason: fmt.Sprintf(format, args...)}
	}
	blocked := func(format string, args ...any) state.PlacementFailure {
		return state.PlacementFailure{Reason: fmt.Sprintf(format, args...)}
	}
	if other := p.mounting[u.VolumeKey()]; other != nil {
		return waiting("waiting for the run %s, which has the volumes", other.Key)
	}
	volumes := p.tx.UnitVolumes(u)
	for _, v := range volumes {
		switch unadopted := volumeops.NeedsAdoption(v, p.w, u.ID) && !p.w.Settings.AdoptVolumes; {
		case v.Operation.Replaces() || v.Operation != nil && v.SizeMiB == 0:
			return waiting("waiting for the %s of the volume %s", v.Operation.Action, v.Name)
		case v.Missing:
			return blocked("the volume %s is lost: %s", v.Name, volumeops.WhyMissing(p.tx.View, v))
		case unadopted && u.Run != nil:
			return blocked("the volume %s holds data that this job did not write; take it with settings.adopt_volumes, "+
				"or run `zero volume delete %[1]s`", v.Name)
		case unadopted:
			return blocked("the volume %s holds the data of an earlier unit or an import; take it with "+
				"`zero unit start %s %s --adopt-volumes`, or run `zero volume delete %[1]s`", v.Name, p.w.Name, u.Key)
		case v.Node != volumes[0].Node:
			return blocked("the volume %s is on the node %s, and %s on %s; export one, and import it with --node",
				volumes[0].Name, volumes[0].Node, v.Name, v.Node)
		}
	}
	if home := state.Nodes.Get(p.tx, p.tx.VolumesNode(u)); home != nil && home.Draining {
		return blocked("its volume %s is on the drained node %s; run `zero node undrain %[2]s`, "+
			"or move it with `zero volume export` and `zero volume import --node`", volumes[0].Name, home.Name)
	}
	return none
}

// assignVolumes gives a unit that is about to have a pod on a node all of its revision's volumes.
func (p *pass) assignVolumes(u *state.Unit, node *state.Node) {
	wanted := u.Content().Pod.Volumes
	if len(wanted) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		ref := link.VolumeRef{Namespace: p.w.Namespace, Name: record.VolumePrefix(p.w.Name, u.VolumeKey()) + name}
		key := state.Key(ref.Namespace, ref.Name)
		if state.Volumes.Get(p.tx, key) == nil {
			ref.ID = p.tx.NewID()
			p.tx.AddVolume(&record.Volume{VolumeRef: ref, Node: node.Name, CreatedAt: p.tx.Now.UTC()})
		}
		p.tx.UpdateVolume(key, func(v *record.Volume) {
			v.WorkloadID, v.RequestedMiB = p.w.ID, wanted[name].SizeMiB
			if u.Run == nil {
				v.UnitID, v.Keyed = u.ID, u.Keyed
			}
		})
	}
	p.mounting[u.VolumeKey()] = u
}
