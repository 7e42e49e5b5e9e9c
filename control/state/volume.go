package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/internal/multimap"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Volume is a disk of one unit, on one node. Only an operation removes one that holds data.
type Volume struct {
	link.VolumeRef `json:"ref"`
	// WorkloadID and UnitID are its owners, which may be gone. Runs share volumes, so theirs have no unit.
	WorkloadID string    `json:"workload_id,omitzero"`
	UnitID     string    `json:"unit_id,omitzero"`
	Node       string    `json:"node"`
	CreatedAt  time.Time `json:"created_at"`
	// Keyed means that a caller made its unit, so that no scaling up brings that back.
	Keyed bool `json:"keyed,omitzero"`
	// SizeMiB is as its node has reported, and 0 until that has made it.
	SizeMiB int `json:"size_mib"`
	UsedMiB int `json:"used_mib,omitzero"`
	// ClaimedMiB is the size that a live pod asks for.
	ClaimedMiB int `json:"claimed_mib,omitzero"`
	// Missing means that its node was forgotten, or no longer has it.
	Missing   bool           `json:"missing,omitzero"`
	Snapshots []api.Snapshot `json:"snapshots,omitempty"`
	Operation *Operation     `json:"operation,omitzero"`
}

type volumeSet map[*Volume]bool

type volumeIndex struct {
	byWorkload, byKey, byNode map[string]volumeSet // by a workload's path, by that and a key, and by a node's name
	busy                      volumeSet
}

func newVolumeIndex() volumeIndex {
	return volumeIndex{map[string]volumeSet{}, map[string]volumeSet{}, map[string]volumeSet{}, volumeSet{}}
}

// runsKey is the key under which the runs of a job or cron job keep their volumes.
const runsKey = "0"

// VolumeKey is the key under which the unit's volumes are kept.
func (u *Unit) VolumeKey() string {
	if u.Run != nil {
		return runsKey
	}
	return u.Key
}

// VolumePrefix starts the names of the unit's volumes.
func (u *Unit) VolumePrefix() string { return VolumePrefix(u.Workload.Name, u.VolumeKey()) }

// VolumePrefix starts the names of the volumes that a workload keeps under a key.
func VolumePrefix(workload, key string) string { return workload + "." + key + "." }

// Parts splits the volume's name. The last is its name in a spec, which no spec has once the volume is set aside.
func (v *Volume) Parts() (workload, key, inSpec string) {
	workload, rest, _ := strings.Cut(v.Name, ".")
	key, inSpec, _ = strings.Cut(rest, ".")
	return workload, key, inSpec
}

// SetAside reports whether the volume is kept only for its data.
func (v *Volume) SetAside() bool { return strings.HasSuffix(v.Name, "."+v.ID) }

func (v *Volume) workloadPath() string {
	workload, _, _ := v.Parts()
	return WorkloadPath(v.Namespace, workload)
}

func (v *Volume) keyPath() string {
	_, key, _ := v.Parts()
	return v.workloadPath() + "/" + key
}

// Snapshot finds a snapshot by its name.
func (v *Volume) Snapshot(name string) (api.Snapshot, error) {
	if i := slices.IndexFunc(v.Snapshots, func(s api.Snapshot) bool { return s.Name == name }); i >= 0 {
		return v.Snapshots[i], nil
	}
	return api.Snapshot{}, api.Errorf(api.NotFound, "the volume %s has no snapshot %.80q; `zero volume list %[1]s` shows those it has",
		v.Name, name)
}

// Volume finds a volume.
func (s *State) Volume(namespace, name string) (*Volume, error) {
	n, err := s.Namespace(namespace)
	if err != nil {
		return nil, err
	}
	if v := n.Volumes[name]; v != nil {
		return v, nil
	}
	return nil, api.Errorf(api.NotFound, "there is no volume %.200q in the namespace %s; `zero volume list` shows those there are",
		name, namespace)
}

func (set volumeSet) sorted() []*Volume {
	return slices.SortedFunc(maps.Keys(set), func(a, b *Volume) int { return cmp.Compare(a.Name, b.Name) })
}

// VolumesOf lists, by name, the volumes that a workload of this name has or would inherit.
func (s *State) VolumesOf(namespace, workload string) []*Volume {
	return s.volumes.byWorkload[WorkloadPath(namespace, workload)].sorted()
}

// KeyVolumes lists, by name, the volumes that a workload of this name keeps under a key.
func (s *State) KeyVolumes(namespace, workload, key string) []*Volume {
	return s.volumes.byKey[WorkloadPath(namespace, workload)+"/"+key].sorted()
}

// VolumesOn lists a node's volumes by name.
func (s *State) VolumesOn(node string) []*Volume { return s.volumes.byNode[node].sorted() }

// UnitVolumes lists, by name, those that exist of the volumes that the unit's revision has.
func (s *State) UnitVolumes(u *Unit) (volumes []*Volume) {
	if !u.Workload.Stateful {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(u.Content().Pod.Volumes)) {
		if v := s.Namespaces[u.Workload.Namespace].Volumes[u.VolumePrefix()+name]; v != nil {
			volumes = append(volumes, v)
		}
	}
	return volumes
}

// VolumesNode is the node that a unit's volumes tie it to, if any do.
func (s *State) VolumesNode(u *Unit) string {
	if volumes := s.UnitVolumes(u); len(volumes) > 0 {
		return volumes[0].Node
	}
	return ""
}

// PodVolumes is what a unit's live pod is told of its volumes.
func (n *Namespace) PodVolumes(u *Unit) map[string]link.PodVolume {
	if len(u.Content().Pod.Volumes) == 0 || !u.Pod.Live() {
		return nil
	}
	volumes := map[string]link.PodVolume{}
	for name := range u.Content().Pod.Volumes {
		if v := n.Volumes[u.VolumePrefix()+name]; v != nil {
			volumes[name] = link.PodVolume{VolumeRef: v.VolumeRef, Exists: v.SizeMiB > 0}
		}
	}
	return volumes
}

// Namesake is the workload whose name the volume has, if there is one. It need not be the volume's owner.
func (s *State) Namesake(v *Volume) *Workload {
	workload, _, _ := v.Parts()
	return s.Namespaces[v.Namespace].Workloads[workload]
}

// Has reports whether the unit has a live pod with this volume.
func (u *Unit) Has(v *Volume) bool {
	if u == nil || !u.Pod.Live() {
		return false
	}
	_, key, inSpec := v.Parts()
	_, has := u.Content().Pod.Volumes[inSpec]
	return has && key == u.VolumeKey()
}

// Holder is the unit whose live pod has the volume, if there is one.
func (s *State) Holder(v *Volume) *Unit {
	if w := s.Namesake(v); w != nil {
		if i := slices.IndexFunc(w.Units, func(u *Unit) bool { return u.Has(v) }); i >= 0 {
			return w.Units[i]
		}
	}
	return nil
}

// VolumeRoomMiB is what a node's disk has for more volumes, once those that pods have asked for are made.
func (s *State) VolumeRoomMiB(n *Node) int {
	room := n.RoomMiB
	for v := range s.volumes.byNode[n.Name] {
		room -= max(0, v.ClaimedMiB-v.SizeMiB)
	}
	return max(0, room)
}

func (s *State) loadVolume(v *Volume) error {
	if s.Namespaces[v.Namespace] == nil {
		return errOrphan
	}
	s.AddVolume(v)
	return nil
}

// AddVolume stores a volume whose name is free.
func (s *State) AddVolume(v *Volume) {
	s.Namespaces[v.Namespace].Volumes[v.Name] = v
	multimap.Add(s.volumes.byNode, v.Node, v)
	if !v.SetAside() {
		multimap.Add(s.volumes.byWorkload, v.workloadPath(), v)
		multimap.Add(s.volumes.byKey, v.keyPath(), v)
	}
	if v.Operation != nil {
		s.volumes.busy[v] = true
	}
	s.SaveVolume(v)
}

// SaveVolume stores a volume's changed fields.
func (s *State) SaveVolume(v *Volume) { s.put(kindVolume, v.ID, v) }

// RemoveVolume forgets a volume that has no operation.
func (s *State) RemoveVolume(v *Volume) {
	delete(s.Namespaces[v.Namespace].Volumes, v.Name)
	multimap.Remove(s.volumes.byNode, v.Node, v)
	multimap.Remove(s.volumes.byWorkload, v.workloadPath(), v)
	multimap.Remove(s.volumes.byKey, v.keyPath(), v)
	s.remove(kindVolume, v.ID)
}

func (s *State) touchNamesake(v *Volume) {
	if w := s.Namesake(v); w != nil {
		s.Touch(w)
	}
}

// AdoptVolumes gives a workload all the volumes of its name, on behalf of a token.
func (s *State) AdoptVolumes(w *Workload, by string, now time.Time) {
	for _, v := range s.VolumesOf(w.Namespace, w.Name) {
		if v.WorkloadID != w.ID {
			v.WorkloadID, v.UnitID = w.ID, ""
			s.note(v, api.Operation{Action: api.ActionAdopt, By: by}, now)
			s.Touch(w)
		}
	}
}

// AdoptUnitVolumes gives a unit the volumes that an earlier one of its key has left, on behalf of a token.
func (s *State) AdoptUnitVolumes(u *Unit, by string, now time.Time) {
	for _, v := range s.KeyVolumes(u.Workload.Namespace, u.Workload.Name, u.Key) {
		if v.UnitID != "" && v.UnitID != u.ID {
			v.UnitID, v.Keyed = u.ID, u.Keyed
			s.note(v, api.Operation{Action: api.ActionAdopt, By: by}, now)
			s.Touch(u.Workload)
		}
	}
}
