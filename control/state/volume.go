package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
)

var (
	volumes = storedTable(kindVolume, func(_ string, v *Volume) []object { return []object{{key: v.ID, record: v.Volume}} })
	// Volumes are by Key.
	Volumes = volumes.Rows

	// These lead to a volume's key.
	volumesByID    = db.NewTable[string]()
	volumesByNode  = db.NewTable[string]()
	busyVolumes    = db.NewTable[string]() // those with an operation, by its node
	clonesBySource = db.NewTable[string]() // those that are being copied from another, by its id
)

// Volume is a disk of one unit, or a shared one.
type Volume struct {
	*record.Volume
	// Progress is what its node last said of its operation.
	Progress string
}

// Key is the volume's in Volumes.
func (v *Volume) Key() string { return Key(v.Namespace, v.Name) }

// runsKey is the key under which the runs of a job or cron job keep their volumes.
const runsKey = "0"

// VolumeKey is the key under which the unit's volumes are kept.
func (u *Unit) VolumeKey() string {
	if u.Run != nil {
		return runsKey
	}
	return u.Key
}

// VolumePrefix starts the keys of the unit's volumes.
func (u *Unit) VolumePrefix() string {
	return Key(u.Workload.Namespace, record.VolumePrefix(u.Workload.Name, u.VolumeKey()))
}

// Mounts reports whether there is a unit, and it has a live pod with this volume.
func (u *Unit) Mounts(v *Volume) bool {
	if u == nil || !u.Pod.Live() {
		return false
	}
	if v.Shared() {
		return slices.Contains(u.SharedVolumes(), v.Name)
	}
	_, key, inSpec := v.Parts()
	volume, has := u.Content().Pod.Volumes[inSpec]
	return has && !volume.Shared && key == u.VolumeKey()
}

// Volume finds a volume.
func (v View) Volume(namespace, name string) (*Volume, error) {
	if _, err := v.Namespace(namespace); err != nil {
		return nil, err
	}
	if volume := Volumes.Get(v, Key(namespace, name)); volume != nil {
		return volume, nil
	}
	return nil, api.Errorf(api.NotFound, "there is no volume %.200q in the namespace %s; run `zero volume list` to see the volumes",
		name, namespace)
}

// HasVolume reports whether any volume has an id.
func (v View) HasVolume(id string) bool { return volumesByID.Get(v, id) != "" }

// VolumeWithID is nil if there is none.
func (v View) VolumeWithID(id string) *Volume { return Volumes.Get(v, volumesByID.Get(v, id)) }

// VolumesOf lists, by name, the volumes that a workload of this name has or would inherit.
func (v View) VolumesOf(namespace, workload string) []*Volume {
	return v.volumesNamed(Key(namespace, workload+"."))
}

// KeyVolumes lists, by name, the volumes that a workload of this name keeps under a key.
func (v View) KeyVolumes(namespace, workload, key string) []*Volume {
	return v.volumesNamed(Key(namespace, record.VolumePrefix(workload, key)))
}

func (v View) volumesNamed(prefix string) []*Volume {
	return slices.DeleteFunc(Volumes.List(v, prefix), (*Volume).SetAside)
}

// VolumesOn lists a node's volumes.
func (v View) VolumesOn(node string) []*Volume { return v.indexedVolumes(volumesByNode, node+"/") }

// BusyVolumesOn lists those that have an operation which a node is to do.
func (v View) BusyVolumesOn(node string) []*Volume { return v.indexedVolumes(busyVolumes, node+"/") }

// IsBeingCloned reports whether a volume is the source of a clone that has not ended.
func (v View) IsBeingCloned(volume *Volume) bool {
	return len(clonesBySource.List(v, volume.ID+"/")) > 0
}

// BusyVolumes lists all that have an operation.
func (v View) BusyVolumes() []*Volume { return v.indexedVolumes(busyVolumes, "") }

func (v View) indexedVolumes(index db.Table[string], prefix string) (list []*Volume) {
	for _, key := range index.From(v, prefix, "") {
		list = append(list, Volumes.Get(v, key))
	}
	return list
}

// UnitVolumes lists those that exist of the volumes that the unit's revision has: the shared ones, and then its own.
func (v View) UnitVolumes(u *Unit) (list []*Volume) {
	if !u.Content().HasVolumes() {
		return nil
	}
	for _, name := range u.SharedVolumes() {
		list = append(list, Volumes.Get(v, Key(u.Workload.Namespace, name)))
	}
	for _, name := range u.Content().Pod.UnitVolumes() {
		list = append(list, Volumes.Get(v, u.VolumePrefix()+name))
	}
	return slices.DeleteFunc(list, func(volume *Volume) bool { return volume == nil })
}

// VolumesNode is the node that a unit's volumes tie it to, if any do.
func (v View) VolumesNode(u *Unit) string {
	if list := v.UnitVolumes(u); len(list) > 0 {
		return list[0].Node
	}
	return ""
}

// WorkloadForVolume is the workload whose name the volume has, if there is one. It need not be the volume's owner.
func (v View) WorkloadForVolume(volume *record.Volume) *Workload {
	workload, _, _ := volume.Parts()
	return Workloads.Get(v, Key(volume.Namespace, workload))
}

// WorkloadsOfVolume lists those whose units may have the volume.
func (v View) WorkloadsOfVolume(volume *record.Volume) []*Workload {
	if volume.Shared() {
		return v.WorkloadsSharing(volume.Namespace, volume.Name)
	}
	if w := v.WorkloadForVolume(volume); w != nil {
		return []*Workload{w}
	}
	return nil
}

// UnitsMounting lists the units whose live pods have the volume.
func (v View) UnitsMounting(volume *Volume) (list []*Unit) {
	if volume.Discarded { // its unit is gone, and thousands may go at once
		return nil
	}
	for _, w := range v.WorkloadsOfVolume(volume.Volume) {
		list = append(list, slices.DeleteFunc(v.UnitsOf(w), func(u *Unit) bool { return !u.Mounts(volume) })...)
	}
	return list
}

// UnitMounting is the first of those, if there is one.
func (v View) UnitMounting(volume *Volume) *Unit { return cmp.Or(v.UnitsMounting(volume)...) }

// VolumeRoomMiB is what a node's disk has for more volumes, once those that pods have asked for are made.
func (v View) VolumeRoomMiB(n *Node) int {
	room := n.Report.RoomMiB
	for _, volume := range v.VolumesOn(n.Name) {
		room -= max(0, volume.RequestedMiB-volume.SizeMiB)
	}
	return max(0, room)
}

// GrowthMiB is how much more disk the volume with a key takes at a size. It need not exist.
func (v View) GrowthMiB(key string, sizeMiB int) int {
	if volume := Volumes.Get(v, key); volume != nil {
		return max(0, sizeMiB-volume.ReservedMiB())
	}
	return sizeMiB
}

// AddVolume stores a volume whose name is free.
func (tx *Tx) AddVolume(volume *record.Volume) *Volume {
	row := &Volume{Volume: volume}
	return tx.putVolume(row.Key(), row)
}

// UpdateVolume changes a volume's record, but not its name, and gives the volume as it then is.
func (tx *Tx) UpdateVolume(key string, change func(*record.Volume)) *Volume {
	old := Volumes.Get(tx, key)
	row := &Volume{Volume: old.Clone()}
	change(row.Volume)
	if old.Operation != nil && row.Operation != nil && old.Operation.Order == row.Operation.Order {
		row.Progress = old.Progress
	}
	return tx.putVolume(key, row)
}

// SetVolumeProgress notes how far a volume's operation has come.
func (tx *Tx) SetVolumeProgress(key, progress string) {
	if old := Volumes.Get(tx, key); old.Progress != progress {
		tx.putVolume(key, &Volume{old.Volume, progress})
	}
}

// RemoveVolume forgets a volume that has no operation.
func (tx *Tx) RemoveVolume(key string) { tx.putVolume(key, nil) }

func (tx *Tx) putVolume(key string, row *Volume) *Volume {
	old := volumes.Put(tx, key, row)
	namespace, _, _ := strings.Cut(key, "/")
	tx.addUse(namespace, api.Use{DiskMiB: row.diskMiB() - old.diskMiB()}, api.Use{})
	before, after := old.indexKeys(), row.indexKeys()
	volumesByID.Move(tx, before.id, after.id, key)
	volumesByNode.Move(tx, before.node, after.node, key)
	busyVolumes.Move(tx, before.busy, after.busy, key)
	clonesBySource.Move(tx, before.source, after.source, key)
	return row
}

type volumeIndexKeys struct{ id, node, busy, source []string }

func (v *Volume) indexKeys() (keys volumeIndexKeys) {
	if v == nil {
		return keys
	}
	keys.id, keys.node = []string{v.ID}, []string{v.Node + "/" + v.Key()}
	if v.Operation != nil {
		keys.busy = []string{v.Operation.Node + "/" + v.Key()}
	}
	if v.Operation != nil && v.Operation.Order.Source != "" {
		keys.source = []string{v.Operation.Order.Source + "/" + v.Key()}
	}
	return keys
}
