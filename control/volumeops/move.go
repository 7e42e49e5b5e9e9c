package volumeops

import (
	"slices"

	"github.com/zero/zero/control/place"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/sharing"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// maxMoved bounds the volumes of one move, each of which has a connection from both nodes.
const maxMoved = 256

// Move starts to move the volume, and all that must be on one node with it. With no node named, it chooses one.
// It gives the volume's operation, and the names of all that move. Package mover carries the data.
func (r Request) Move(tx *state.Tx, node string) (started Operation, names []string, _ error) {
	v, err := tx.Volume(r.Namespace, r.Name)
	if err != nil {
		return started, nil, err
	}
	if v.SetAside() {
		return started, nil, api.Errorf(api.Conflict, "the volume %s is set aside, and no unit uses it; export it, or delete it", v.Name)
	}
	if err := checkPresent(tx.View, v); err != nil {
		return started, nil, err
	}
	if node == v.Node {
		return started, nil, api.Errorf(api.Conflict, "the volume %s is on the node %s already", v.Name, node)
	}
	volumes := companions(tx.View, v)
	if err := checkMovable(tx.View, volumes); err != nil {
		return started, nil, err
	}
	node, err = chooseDestination(tx.View, volumes, node)
	if err != nil {
		return started, nil, err
	}
	group := tx.NewID()
	for _, moving := range volumes {
		o := start(tx, moving, record.Operation{
			Operation: api.Operation{Action: api.ActionMove, By: r.By, From: moving.Node, Node: node, SizeMiB: moving.SizeMiB},
			Order:     link.Operation{Group: group, Image: imageDigest(moving)}, Streaming: true,
		})
		names = append(names, moving.Name)
		if moving.ID == v.ID {
			started = o
		}
	}
	return started, names, nil
}

// companions lists, by name, a volume and those on its node that a pod would have with it, directly or through others.
func companions(view state.View, v *state.Volume) []*state.Volume {
	return slices.DeleteFunc(sharing.Companions(view, v), func(other *state.Volume) bool { return other.Node != v.Node || other.Missing })
}

func checkMovable(view state.View, volumes []*state.Volume) error {
	if len(volumes) > maxMoved {
		return api.Errorf(api.Conflict, "%d volumes must move together, and the limit is %d; export them, and import them with --node",
			len(volumes), maxMoved)
	}
	for _, v := range volumes {
		if err := checkIdle(v); err != nil {
			return err
		}
		if err := checkPresent(view, v); err != nil {
			return err
		}
		if view.IsBeingCloned(v) {
			return api.Errorf(api.Conflict, "the volume %s is being cloned; try again when that is done", v.Name)
		}
	}
	return checkCopies(state.Nodes.Get(view, volumes[0].Node))
}

func chooseDestination(view state.View, volumes []*state.Volume, named string) (string, error) {
	sizeMiB := 0
	for _, v := range volumes {
		sizeMiB += v.SizeMiB
	}
	check := func(n *state.Node) error {
		if err := checkDestination(view, volumes, n); err != nil {
			return err
		}
		return checkRoom(view, n.Name, sizeMiB)
	}
	if named != "" {
		n := state.Nodes.Get(view, named)
		if n == nil {
			return "", api.InvalidField("node", "reference", "must name a node; run `zero node list` to see the nodes")
		}
		return named, check(n)
	}
	nodes := slices.DeleteFunc(state.Nodes.List(view, ""), func(n *state.Node) bool { return n.Name == volumes[0].Node })
	if len(nodes) == 0 {
		return "", api.Errorf(api.Conflict, "the cluster has no other node; add one with `zero node join-token`")
	}
	slices.SortStableFunc(nodes, func(a, b *state.Node) int { return view.VolumeRoomMiB(b) - view.VolumeRoomMiB(a) })
	if i := slices.IndexFunc(nodes, func(n *state.Node) bool { return check(n) == nil }); i >= 0 {
		return nodes[i].Name, nil
	}
	return "", api.Errorf(api.Conflict, "no other node can take the volume %s: %v", volumes[0].Name, check(nodes[0]))
}

// checkDestination refuses a node where the volumes' pods could not start.
func checkDestination(view state.View, volumes []*state.Volume, n *state.Node) error {
	if err := checkConnected(view, n.Name); err != nil {
		return err
	}
	if err := checkCopies(n); err != nil {
		return err
	}
	if why := place.WhyNotHome(view, n, volumes); why != "" {
		return api.Errorf(api.Conflict, "%s", why)
	}
	return nil
}

// CancelMove ends the volume's move, with that of the others in its group.
func (r Request) CancelMove(tx *state.Tx) error {
	v, err := tx.Volume(r.Namespace, r.Name)
	switch {
	case err != nil:
		return err
	case v.Operation == nil || v.Operation.Action != api.ActionMove:
		return api.Errorf(api.Conflict, "the volume %s is not being moved", v.Name)
	case !v.Operation.Streaming:
		return api.Errorf(api.Conflict, "the volume %s has been copied whole, and the node %s is putting it in place; "+
			"if that node is gone for good, `zero node forget %[2]s` ends the move", v.Name, v.Operation.Node)
	}
	Fail(tx, Moving(tx.View, v.Operation.Node, v.Operation.Order.Group), r.By+" cancelled it")
	return nil
}

// Moving lists, by name, the volumes of a group that are still being copied to a node.
func Moving(view state.View, node, group string) []*state.Volume {
	return slices.DeleteFunc(view.BusyVolumesOn(node), func(v *state.Volume) bool {
		return v.Operation.Order.Group != group || !v.Operation.Streaming
	})
}

// StopForMove stops the pods of a move's volumes, unless the move could no longer be finished.
func StopForMove(tx *state.Tx, volumes []*state.Volume) error {
	if err := checkUnchanged(tx.View, volumes); err != nil {
		return err
	}
	if err := checkDestination(tx.View, volumes, state.Nodes.Get(tx, volumes[0].Operation.Node)); err != nil {
		return err
	}
	for _, v := range volumes {
		tx.UpdateVolume(v.Key(), func(v *record.Volume) { v.Operation.CaughtUp = true })
	}
	return nil
}

// InstallMove has the new node put in place the volumes that it has received whole. FinalBytes is by their ids.
func InstallMove(tx *state.Tx, volumes []*state.Volume, finalBytes map[string]int64) error {
	if err := checkUnchanged(tx.View, volumes); err != nil {
		return err
	}
	for _, v := range volumes {
		Advance(tx, tx.UpdateVolume(v.Key(), func(v *record.Volume) {
			v.Operation.Streaming, v.Operation.FinalBytes = false, finalBytes[v.ID]
		}))
	}
	return nil
}

// checkUnchanged refuses to go on with a move that would leave a newer volume behind, or undo a volume's growth.
func checkUnchanged(view state.View, volumes []*state.Volume) error {
	group := volumes[0].Operation.Order.Group
	for _, v := range volumes {
		if v.SizeMiB != v.Operation.SizeMiB {
			return api.Errorf(api.Conflict, "the volume %s grew during the move; try again", v.Name)
		}
	}
	for _, v := range companions(view, volumes[0]) {
		if v.Operation == nil || v.Operation.Order.Group != group {
			return api.Errorf(api.Conflict, "the volume %s was made during the move, and must go too; try again", v.Name)
		}
	}
	return nil
}

func checkTogether(volumes []*state.Volume) error {
	if split := sharing.Split(volumes); split != "" {
		return api.Errorf(api.Conflict, "%s", split)
	}
	return nil
}
