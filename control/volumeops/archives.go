package volumeops

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// Export starts reading the volume, or a snapshot if one is named. EndStream must follow.
func (r Request) Export(tx *state.Tx, snapshot string) (Operation, error) {
	return r.begin(tx, api.ActionExport, func(v *state.Volume, o *record.Operation) error {
		o.Streaming = true
		if snapshot == "" {
			return nil
		}
		return pickSnapshot(v, o, snapshot)
	})
}

// Import starts taking an archive, and lists the volume if it is new. The node and the size have defaults. EndStream must follow.
// A new volume belongs to no workload until one adopts it.
func (r Request) Import(tx *state.Tx, node string, sizeMiB int) (none Operation, _ error) {
	if _, err := tx.Namespace(r.Namespace); err != nil {
		return none, err
	}
	v := state.Volumes.Get(tx, state.Key(r.Namespace, r.Name))
	isNew := v == nil
	if isNew {
		ref := link.VolumeRef{ID: tx.NewID(), Namespace: r.Namespace, Name: r.Name}
		v = &state.Volume{Volume: &record.Volume{VolumeRef: ref, CreatedAt: tx.Now.UTC()}}
	}
	if v.SetAside() {
		return none, api.Errorf(api.Conflict, "the volume %s is set aside, and no unit uses it; import this under another name", v.Name)
	}
	sizeMiB, err := importSize(tx.View, v, sizeMiB)
	if err != nil {
		return none, err
	}
	node, err = importNode(tx.View, v, node)
	if err != nil {
		return none, err
	}
	if err := checkIdle(v); err != nil {
		return none, err
	}
	if err := checkMove(tx.View, v, node); err != nil {
		return none, err
	}
	if err := checkConnected(tx.View, node); err != nil {
		return none, err
	}
	if err := checkRoom(tx.View, node, sizeMiB); err != nil {
		return none, err
	}
	if err := tx.CheckDiskCap(v.Namespace, sizeMiB); err != nil {
		return none, err
	}
	if isNew {
		v.Node = node
		v = tx.AddVolume(v.Volume)
	}
	operation := api.Operation{Action: api.ActionImport, By: r.By, Node: node, SizeMiB: sizeMiB}
	return start(tx, v, record.Operation{Operation: operation, Streaming: true}), nil
}

// checkMove refuses to give a volume's name to another node while a pod writes to it, since no archive has those writes.
// The pod of a silent node cannot be stopped or exported, so it does not count.
func checkMove(view state.View, v *state.Volume, node string) error {
	if node == v.Node || v.Missing || v.SizeMiB == 0 {
		return nil
	}
	u := view.UnitMounting(v)
	if u == nil || u.Node.Lost() {
		return nil
	}
	stop := fmt.Sprintf("run `zero unit stop %s %s --wait`", u.Workload.Name, u.Key)
	if v.Shared() {
		stop = fmt.Sprintf("stop every workload that mounts it with `zero suspend`, or run `zero node drain %s`", v.Node)
	} else if u.Run != nil {
		stop = "wait for that run to end"
	}
	return api.Errorf(api.Conflict,
		"the unit %s of %s is running on the node %s, where all that it has written since the export would stay behind; "+
			"%s, export %s again, and import that", u.Key, u.Workload.Name, v.Node, stop, v.Name)
}

func importSize(view state.View, v *state.Volume, asked int) (int, error) {
	least := v.SizeMiB
	if w := view.WorkloadForVolume(v.Volume); w != nil {
		if !w.Stateful && !v.Shared() {
			return 0, api.Errorf(api.Conflict, "%s is not stateful, so its units have no volumes of their own; "+
				"import this under another name, or as a shared volume, %[1]s.VOLUME", w.Name)
		}
		_, _, inSpec := v.Parts()
		least = max(least, w.Current().Pod.Volumes[inSpec].SizeMiB)
	}
	switch size := cmp.Or(asked, least); {
	case size == 0:
		return 0, api.InvalidField("size_mib", "required", "no volume or spec of this name gives a size; name one, as with --size-mib 1024")
	case size < least:
		return 0, api.Errorf(api.Invalid, "a volume can only grow, so the size must be at least %d MiB", least)
	default:
		return size, nil
	}
}

// importNode is the node that was named, or else the one that has the volume or another that its pods have, or else the only one.
func importNode(view state.View, v *state.Volume, named string) (string, error) {
	workload, key, _ := v.Parts()
	candidates := []string{v.Node}
	for _, other := range view.KeyVolumes(v.Namespace, workload, key) {
		candidates = append(candidates, other.Node)
	}
	specs := sharing.Specs{View: view, Namespace: v.Namespace}
	if w := specs.Get(workload); w != nil {
		candidates = append(candidates, specs.GroupOf(w.Pod.SharedVolumes(workload)...).Node())
	}
	if state.Nodes.Len(view) == 1 {
		only, _ := state.Nodes.First(view, "", "")
		candidates = append(candidates, only)
	}
	if named != "" {
		candidates = []string{named}
	}
	if i := slices.IndexFunc(candidates, func(name string) bool { return state.Nodes.Get(view, name) != nil }); i >= 0 {
		return candidates[i], nil
	}
	return "", api.InvalidField("node", "reference",
		"must name the node that is to hold the volume, as with --node NAME; run `zero node list` to see the nodes")
}

// EndStream notes that an archive has been carried, or why not. Then an export is over, and an import goes on.
func EndStream(tx *state.Tx, o Operation, failure error) (Operation, error) {
	switch v := state.Volumes.Get(tx, o.VolumeKey); {
	case v == nil || v.Operation == nil || v.Operation.Order.ID != o.Order.ID:
		return o, api.Errorf(api.Unavailable, "the operation was ended meanwhile; `zero volume history` says why")
	case failure != nil:
		return Finish(tx, v, link.OperationStatus{Error: failure.Error()}), nil
	case o.Action == api.ActionImport:
		if err := checkMove(tx.View, v, o.Node); err != nil { // its unit was started meanwhile
			return Finish(tx, v, link.OperationStatus{Error: err.Error()}), nil
		}
		return Advance(tx, tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.Operation.Streaming = false })), nil
	default:
		return Finish(tx, v, link.OperationStatus{}), nil
	}
}

// CheckName refuses a name that no volume in use can have.
func CheckName(name string) error {
	parts := strings.Split(name, ".")
	if len(parts) < 2 || len(parts) > 3 || slices.ContainsFunc(parts, func(part string) bool { return spec.CheckName(part) != nil }) {
		return api.Errorf(api.Invalid, "%.200q cannot be a unit's volume: its name must be WORKLOAD.KEY.VOLUME, such as db.0.data, "+
			"or WORKLOAD.VOLUME for a shared one", name)
	}
	return nil
}
