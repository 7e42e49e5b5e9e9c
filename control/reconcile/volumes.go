package reconcile

import (
	"fmt"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// settleVolumes stops the pods whose own volumes are to be replaced, and frees the volumes of those that have ended.
func (p *pass) settleVolumes() {
	if !p.w.Stateful {
		return
	}
	p.mounting = map[string]*state.Unit{}
	for _, u := range p.units {
		if u.Pod.Live() && len(u.Content().Pod.UnitVolumes()) > 0 {
			p.mounting[u.VolumeKey()] = u
		}
	}
	for _, v := range p.tx.VolumesOf(p.w.Namespace, p.w.Name) {
		_, key, _ := v.Parts()
		switch u := p.mounting[key]; {
		case v.Shared():
		case !u.Mounts(v):
			settleUnmounted(p.tx, v)
		case v.Operation.Replaces():
			stopFor(p.tx, u, v.Operation.Action, v)
		}
	}
}

// stopFor stops a pod for work that needs one of its volumes unmounted.
func stopFor(tx *state.Tx, u *state.Unit, action api.VolumeAction, v *state.Volume) {
	if u.Run != nil {
		cutShort(tx, u, string(action), fmt.Sprintf("stopped for the %s of the volume %s", action, v.Name))
	} else {
		transition.StopPod(tx, u, string(action))
	}
}

// settleUnmounted frees a volume that no pod has, and lets its operation go on.
func settleUnmounted(tx *state.Tx, v *state.Volume) {
	if v.SizeMiB == 0 && v.Operation == nil { // no pod came as far as making it, so it ties no unit to its node
		tx.RemoveVolume(v.Key())
		return
	}
	if v.RequestedMiB > 0 {
		v = tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.RequestedMiB = 0 })
	}
	if v.Operation.Replaces() && !v.Operation.Order.Due {
		volumeops.Advance(tx, v)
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

func waiting(format string, args ...any) state.PlacementFailure {
	return state.PlacementFailure{Transient: true, Reason: fmt.Sprintf(format, args...)}
}

func blocked(format string, args ...any) state.PlacementFailure {
	return state.PlacementFailure{Reason: fmt.Sprintf(format, args...)}
}

// awaitVolumes says why a unit's volumes keep it from having a pod, if they do.
func (p *pass) awaitVolumes(u *state.Unit) (none state.PlacementFailure) {
	if u.ForkFailure != "" { // not blocked, which would be its workload's trouble
		return waiting("its fork failed")
	}
	if !u.Content().HasVolumes() {
		return none
	}
	if other := p.mounting[u.VolumeKey()]; other != nil && len(u.Content().Pod.UnitVolumes()) > 0 {
		return waiting("waiting for the run %s, which has the volumes", other.Key)
	}
	volumes := p.tx.UnitVolumes(u)
	for _, v := range volumes {
		switch unadopted := volumeops.NeedsAdoption(v, p.w, u.ID) && !p.w.Settings.AdoptVolumes; {
		case v.Operation.Replaces() || v.Operation != nil && (v.SizeMiB == 0 || v.Discarded):
			return waiting("waiting for the %s of the volume %s", v.Operation.Action, v.Name)
		case v.Missing:
			return blocked("the volume %s is lost: %s", v.Name, volumeops.WhyMissing(p.tx.View, v))
		case v.Shared(): // awaitShared asks its owner
		case unadopted && u.Run != nil:
			return blocked("the volume %s holds data that this job did not write; take it with settings.adopt_volumes, "+
				"or run `zero volume delete %[1]s`", v.Name)
		case unadopted:
			return blocked("the volume %s holds the data of an earlier unit or an import; take it with "+
				"`zero unit start %s %s --adopt-volumes`, or run `zero volume delete %[1]s`", v.Name, p.w.Name, u.Key)
		}
	}
	if split := sharing.Split(volumes); split != "" {
		return blocked("%s", split)
	}
	if home := state.Nodes.Get(p.tx, p.tx.VolumesNode(u)); home != nil && home.Draining {
		return blocked("its volume %s is on the drained node %s; run `zero node undrain %[2]s`, "+
			"or move it with `zero volume move %[1]s`", volumes[0].Name, home.Name)
	}
	for _, name := range u.SharedVolumes() {
		if failure := p.awaitShared(u, name); failure.Failed() {
			return failure
		}
	}
	return none
}

// sizeTakenBack reports whether a unit's revision asks for a larger volume than the current one does.
func (p *pass) sizeTakenBack(u *state.Unit) bool {
	for name, volume := range u.Content().Pod.Volumes {
		if volume.SizeMiB > p.w.Current().Pod.Volumes[name].SizeMiB {
			return true
		}
	}
	return false
}

// assignVolumes gives a unit that is about to have a pod on a node all of its revision's volumes.
func (p *pass) assignVolumes(u *state.Unit, node *state.Node) {
	pod := u.Content().Pod
	for _, name := range u.SharedVolumes() {
		assignShared(p.tx, p.ensureVolume(name, node))
	}
	for _, name := range pod.UnitVolumes() {
		p.tx.UpdateVolume(p.ensureVolume(record.VolumePrefix(p.w.Name, u.VolumeKey())+name, node).Key(), func(v *record.Volume) {
			v.WorkloadID, v.RequestedMiB = p.w.ID, pod.Volumes[name].SizeMiB
			if u.Run == nil {
				v.UnitID, v.Keyed = u.ID, u.Keyed
			}
			if c := pod.RootContainer(name); c != nil && v.Image == nil {
				v.Image = c.Resolved
			}
		})
		p.mounting[u.VolumeKey()] = u
	}
}

// ensureVolume finds a volume by its name, or lists a new one for a node to make.
func (p *pass) ensureVolume(name string, node *state.Node) *state.Volume {
	if v := state.Volumes.Get(p.tx, state.Key(p.w.Namespace, name)); v != nil {
		return v
	}
	ref := link.VolumeRef{ID: p.tx.NewID(), Namespace: p.w.Namespace, Name: name}
	return p.tx.AddVolume(&record.Volume{VolumeRef: ref, Node: node.Name, CreatedAt: p.tx.Now.UTC()})
}
