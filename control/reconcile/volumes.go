package reconcile

import (
	"fmt"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// tendVolumes stops the pods whose volumes are to be replaced, and settles the volumes of those that have ended.
func (p *pass) tendVolumes() {
	if !p.w.Stateful {
		return
	}
	p.holders = map[string]*state.Unit{}
	for _, u := range p.w.Units {
		if u.Pod.Live() && len(u.Content().Pod.Volumes) > 0 {
			p.holders[u.VolumeKey()] = u
		}
	}
	for _, v := range p.s.VolumesOf(p.w.Namespace, p.w.Name) {
		_, key, _ := v.Parts()
		switch u, o := p.holders[key], v.Operation; {
		case u.Has(v) && o.Replaces() && u.Run != nil:
			p.cutShort(u, string(o.Action), fmt.Sprintf("stopped for the %s of the volume %s", o.Action, v.Name))
		case u.Has(v) && o.Replaces():
			p.s.StopPod(u, string(o.Action))
		case u.Has(v):
		case o.Replaces() && !o.Order.Due:
			p.s.Advance(v)
		case v.SizeMiB == 0 && o == nil: // its pod never came as far as making it, so it ties the unit to nothing
			p.s.RemoveVolume(v)
		case v.ClaimedMiB > 0:
			v.ClaimedMiB = 0
			p.s.SaveVolume(v)
		}
	}
}

// formerIDs gives, by key, the ids of the units that scaling down has removed: each comes back as the unit that its volumes belong to.
func (p *pass) formerIDs() map[string]string {
	ids := map[string]string{}
	for _, v := range p.s.VolumesOf(p.w.Namespace, p.w.Name) {
		if _, key, _ := v.Parts(); v.WorkloadID == p.w.ID && v.UnitID != "" && !v.Keyed {
			ids[key] = v.UnitID
		}
	}
	return ids
}

// awaitVolumes says why a unit's volumes keep it from having a pod, if they do.
func (p *pass) awaitVolumes(u *state.Unit) *state.Refusal {
	if holder := p.holders[u.VolumeKey()]; holder != nil && len(u.Content().Pod.Volumes) > 0 {
		return &state.Refusal{Passing: true, Reason: fmt.Sprintf("waiting for the run %s, which has the volumes", holder.Key)}
	}
	volumes := p.s.UnitVolumes(u)
	for _, v := range volumes {
		switch inherited := v.WorkloadID != p.w.ID || v.UnitID != "" && v.UnitID != u.ID; {
		case v.Operation.Replaces() || v.Operation != nil && v.SizeMiB == 0:
			return &state.Refusal{Passing: true, Reason: fmt.Sprintf("waiting for the %s of the volume %s", v.Operation.Action, v.Name)}
		case v.Missing:
			return &state.Refusal{Reason: fmt.Sprintf("the volume %s is lost: %s", v.Name, WhyMissing(p.s, v))}
		case inherited && !p.w.Settings.AdoptVolumes:
			return &state.Refusal{Reason: fmt.Sprintf(
				"the volume %s holds the data of an earlier unit; take it with `zero unit start %s %s --adopt-volumes`, "+
					"or run `zero volume delete %[1]s`", v.Name, p.w.Name, u.Key)}
		case v.Node != volumes[0].Node:
			return &state.Refusal{Reason: fmt.Sprintf("the volume %s is on the node %s, and %s on %s; export one, "+
				"and import it with --node",
				volumes[0].Name, volumes[0].Node, v.Name, v.Node)}
		}
	}
	if home := p.s.Nodes[p.s.VolumesNode(u)]; home != nil && home.Draining {
		return &state.Refusal{Reason: fmt.Sprintf(
			"its volume %s is on the drained node %s; run `zero node undrain %[2]s`, "+
				"or move it with `zero volume export` and `zero volume import --node`", volumes[0].Name, home.Name)}
	}
	return nil
}

// WhyMissing gives the cause and the next step for a volume that is on no node.
func WhyMissing(s *state.State, v *state.Volume) string {
	cause := "the node " + v.Node + " no longer has it"
	if s.Nodes[v.Node] == nil {
		cause = "its node " + v.Node + " was forgotten"
	}
	if v.SetAside() {
		return fmt.Sprintf("%s; run `zero volume delete %s`", cause, v.Name)
	}
	return fmt.Sprintf("%s; bring its data back with `zero volume import %s FILE`, or start empty with `zero volume delete %[2]s`",
		cause, v.Name)
}

// claimVolumes gives a unit that is about to have a pod on a node all of its revision's volumes.
func (p *pass) claimVolumes(u *state.Unit, node *state.Node) {
	for name, wanted := range u.Content().Pod.Volumes {
		v := p.s.Namespaces[p.w.Namespace].Volumes[u.VolumePrefix()+name]
		if v == nil {
			v = &state.Volume{VolumeRef: link.VolumeRef{ID: p.NewID(), Namespace: p.w.Namespace, Name: u.VolumePrefix() + name},
				Node: node.Name, CreatedAt: p.Now.UTC()}
			p.s.AddVolume(v)
		}
		v.WorkloadID, v.ClaimedMiB = p.w.ID, wanted.SizeMiB
		if u.Run == nil {
			v.UnitID, v.Keyed = u.ID, u.Keyed
		}
		p.s.SaveVolume(v)
		p.holders[u.VolumeKey()] = u
	}
}
