package state

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// keptOperations is how much history each name of a volume has.
const keptOperations = 1000

// Operation is the one piece of work that a volume has under way.
type Operation struct {
	api.Operation `json:"record"`
	// Order is what its node is told. For an import on another node, that names a new volume.
	Order link.Operation `json:"order"`
	// Carrying means that a request is carrying its archive, so that it ends with that request.
	Carrying bool `json:"carrying,omitzero"`
}

// Replaces reports whether the operation is about to replace or remove the volume's content, so that no pod may have it.
func (o *Operation) Replaces() bool {
	return o != nil && !o.Carrying && (o.Action == api.ActionRestore || o.Action == api.ActionImport || o.Action == api.ActionDelete)
}

// Path is what those who wait for the operation watch.
func (o *Operation) Path() string { return VolumePath(o.Order.Volume.Namespace, o.Order.Volume.Name) }

// VolumePath is the unique name of a volume that need not exist.
func VolumePath(namespace, name string) string { return "volume/" + namespace + "/" + name }

func operationKey(path string, number int) string { return fmt.Sprintf("%s/%010d", path, number) }

// ReadOperation reads an operation as it was last stored.
func ReadOperation(from Source, namespace, volume string, number int) (api.Operation, error) {
	operation, err := get[api.Operation](from, kindOperation, operationKey(VolumePath(namespace, volume), number))
	if err != nil {
		return api.Operation{}, err
	}
	return *operation, nil
}

// ReadOperations lists the operations on volumes of a name, oldest first.
func ReadOperations(from Source, namespace, volume string) (operations []api.Operation, err error) {
	err = scan(from, kindOperation, VolumePath(namespace, volume)+"/", func(_ string, operation *api.Operation) error {
		operations = append(operations, *operation)
		return nil
	})
	return operations, err
}

// NextOperation is the number that the volume's next operation will have.
func (s *State) NextOperation(v *Volume) int {
	return s.counters[VolumePath(v.Namespace, v.Name)].Operations + 1
}

func (s *State) number(v *Volume, record *api.Operation, now time.Time) {
	path := VolumePath(v.Namespace, v.Name)
	record.Number, record.StartedAt = s.NextOperation(v), now.UTC()
	s.setCounters(path, Counters{Operations: record.Number})
	if record.Number > keptOperations {
		s.remove(kindOperation, operationKey(path, record.Number-keptOperations))
	}
}

// note records a change that has already happened to a volume.
func (s *State) note(v *Volume, record api.Operation, now time.Time) {
	s.number(v, &record, now)
	record.Node, record.FinishedAt = v.Node, record.StartedAt
	s.put(kindOperation, operationKey(VolumePath(v.Namespace, v.Name), record.Number), record)
	s.SaveVolume(v)
}

// StartOperation gives work to a volume that has none.
func (s *State) StartOperation(v *Volume, o *Operation, at Moment) {
	s.number(v, &o.Operation, at.Now)
	o.Order.ID, o.Order.Action, o.Order.SizeMiB, o.Order.Volume = at.NewID(), o.Action, o.SizeMiB, v.VolumeRef
	if o.Node != v.Node || v.Missing && o.Action == api.ActionImport {
		o.Order.Volume.ID = at.NewID()
	}
	v.Operation, s.volumes.busy[v] = o, true
	s.Advance(v)
}

// Advance stores a volume's operation, and has the node do it unless it waits for an archive or for a pod to stop.
func (s *State) Advance(v *Volume) {
	o := v.Operation
	o.Order.Due = !o.Carrying && (!o.Replaces() || s.Holder(v) == nil)
	s.saveOperation(v)
}

func (s *State) saveOperation(v *Volume) {
	o := v.Operation
	o.Progress = ""
	s.put(kindOperation, operationKey(o.Path(), o.Number), o.Operation)
	s.changes.Operations = append(s.changes.Operations, o)
	s.SaveVolume(v)
	s.touchNamesake(v)
}

// Orders lists a node's operations. It is never nil.
func (s *State) Orders(node string) []link.Operation {
	orders := []link.Operation{}
	for _, v := range s.volumes.busy.sorted() {
		if v.Operation.Node == node {
			orders = append(orders, v.Operation.Order)
		}
	}
	return orders
}

// FinishOperation records how a volume's operation ended, and what it did.
func (s *State) FinishOperation(v *Volume, end link.OperationStatus, now time.Time) {
	o := v.Operation
	o.FinishedAt, o.Error, o.PausedMS = now.UTC(), end.Error, end.PausedMS
	made := api.Snapshot{ID: end.Snapshot, Name: o.Snapshot, CreatedAt: o.FinishedAt, CreatedBy: o.By, SizeBytes: end.SnapshotBytes}
	moved := end.Error == "" && o.Order.Volume.ID != v.ID
	switch {
	case end.Error != "":
	case o.Action == api.ActionSnapshot:
		v.Snapshots = append(v.Snapshots, made)
	case o.Action == api.ActionDeleteSnapshot:
		v.Snapshots = slices.DeleteFunc(v.Snapshots, func(other api.Snapshot) bool { return other.ID == o.Order.Snapshot })
	case moved && v.SizeMiB > 0:
		o.KeptVolume = v.Name + "." + v.ID
	case end.Snapshot != "":
		made.Name = KeptPrefix + string(o.Action) + "-" + strconv.Itoa(o.Number)
		v.Snapshots, o.KeptSnapshot = append(v.Snapshots, made), made.Name
	}
	s.saveOperation(v)
	v.Operation = nil
	delete(s.volumes.busy, v)
	switch {
	case moved:
		s.move(v, o)
	case end.Error == "" && o.Action == api.ActionImport:
		v.SizeMiB = o.SizeMiB
	case end.Error == "" && o.Action == api.ActionDelete, v.SizeMiB == 0 && s.Holder(v) == nil:
		s.RemoveVolume(v)
	}
}

// KeptPrefix starts the name of each snapshot that holds what was replaced.
const KeptPrefix = "before-"

// move gives a volume's name and owner to the one that an import has made, and sets the old one aside.
func (s *State) move(old *Volume, o *Operation) {
	s.RemoveVolume(old)
	s.AddVolume(&Volume{
		VolumeRef: o.Order.Volume, WorkloadID: old.WorkloadID, UnitID: old.UnitID, Keyed: old.Keyed,
		Node: o.Node, CreatedAt: o.FinishedAt, SizeMiB: o.SizeMiB,
	})
	if o.KeptVolume != "" {
		old.Name, old.WorkloadID, old.UnitID, old.ClaimedMiB = o.KeptVolume, "", "", 0
		s.AddVolume(old)
	}
}

// abandonArchives ends the operations whose requests went with an earlier state.
func (s *State) abandonArchives(now time.Time) {
	for _, v := range s.volumes.busy.sorted() {
		if v.Operation.Carrying {
			s.FinishOperation(v, link.OperationStatus{Error: "control restarted while it carried the archive; try again"}, now)
		}
	}
}

// ReportStorage takes in all that a node says of its disk. It can speak only of its own volumes and operations.
func (s *State) ReportStorage(n *Node, storage *link.Storage, now time.Time) {
	if storage.RoomMiB > n.RoomMiB {
		s.roomChanged()
	}
	n.RoomMiB = storage.RoomMiB
	listed := make(map[string]link.VolumeStatus, len(storage.Volumes))
	for _, status := range storage.Volumes {
		listed[status.ID] = status
	}
	for _, v := range s.volumes.busy.sorted() {
		o := v.Operation
		i := slices.IndexFunc(storage.Operations, func(status link.OperationStatus) bool { return status.ID == o.Order.ID })
		switch {
		case o.Node != n.Name:
		case i >= 0 && storage.Operations[i].Finished && o.Order.Due:
			s.FinishOperation(v, storage.Operations[i], now)
		case i >= 0:
			o.Progress = storage.Operations[i].Progress
		}
		if v.Operation != nil && o.Order.Volume.ID != v.ID {
			delete(listed, o.Order.Volume.ID)
		}
	}
	for _, v := range s.VolumesOn(n.Name) {
		if status, present := listed[v.ID]; v.Operation == nil || !v.Operation.Order.Due || !v.Operation.Replaces() {
			s.observeVolume(v, status, present, now)
		}
		delete(listed, v.ID)
	}
	for _, status := range listed {
		s.addFound(n, status, now)
	}
}

func (s *State) observeVolume(v *Volume, status link.VolumeStatus, present bool, now time.Time) {
	if missing := !present && v.SizeMiB > 0; missing != v.Missing {
		v.Missing = missing
		s.SaveVolume(v)
		s.touchNamesake(v)
	}
	if status.SizeMiB > v.SizeMiB {
		record := api.Operation{Action: api.ActionGrow, SizeMiB: status.SizeMiB}
		if v.SizeMiB == 0 {
			record.Action = api.ActionCreate
		}
		v.SizeMiB = status.SizeMiB
		s.note(v, record, now)
	}
	if status.UsedMiB > 0 && status.UsedMiB != v.UsedMiB {
		v.UsedMiB = status.UsedMiB
		s.SaveVolume(v)
	}
}

// addFound lists a volume that control did not know, as after a restore of its store.
// It is set aside, since only a person can vouch for it.
func (s *State) addFound(n *Node, status link.VolumeStatus, now time.Time) {
	v := &Volume{VolumeRef: status.VolumeRef, Node: n.Name, CreatedAt: now.UTC(), SizeMiB: status.SizeMiB}
	v.Name = strings.TrimSuffix(v.Name, "."+v.ID) // its node has that name if it was restored while set aside
	if CheckVolumeName(v.Name) != nil || spec.CheckName(v.ID) != nil || v.SizeMiB <= 0 || s.Namespaces[v.Namespace] == nil ||
		s.knowsVolume(v.ID) {
		return
	}
	v.Name += "." + v.ID
	s.AddVolume(v)
}

func (s *State) knowsVolume(id string) bool {
	for _, onNode := range s.volumes.byNode {
		for v := range onNode {
			if v.ID == id {
				return true
			}
		}
	}
	return false
}

// CheckVolumeName refuses a name that no unit's volume can have.
func CheckVolumeName(name string) error {
	parts := strings.Split(name, ".")
	if len(parts) != 3 || slices.ContainsFunc(parts, func(part string) bool { return spec.CheckName(part) != nil }) {
		return api.Errorf(api.Invalid, "%.200q cannot be a unit's volume: its name must be WORKLOAD.KEY.VOLUME, such as db.0.data", name)
	}
	return nil
}

// ForgetVolumes notes that a node is gone for good. Its volumes stay listed, as missing, until someone imports or deletes them.
func (s *State) ForgetVolumes(n *Node, now time.Time) {
	for _, v := range s.volumes.busy.sorted() {
		if v.Operation.Node == n.Name {
			s.FinishOperation(v, link.OperationStatus{Error: "the node " + n.Name + " was forgotten"}, now)
		}
	}
	for _, v := range s.VolumesOn(n.Name) {
		s.observeVolume(v, link.VolumeStatus{}, false, now)
		s.touchNamesake(v)
	}
}
