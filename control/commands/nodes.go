package commands

import (
	"maps"
	"slices"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/ipam"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/restore"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/transition"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// JoinNode admits a machine. Repeating it with the same key changes nothing.
func JoinNode(tx *state.Tx, n record.Node) (err error) {
	if known := state.Nodes.Get(tx, n.Name); known != nil {
		if known.KeyHash != n.KeyHash {
			return api.Errorf(api.Conflict,
				"another machine has joined as %s; give this one another name, or run `zero node forget %[1]s` if that one is gone", n.Name)
		}
		return nil
	}
	n.Subnet, err = ipam.TakeSubnet(tx)
	if err == nil {
		tx.AddNode(&n)
	}
	return err
}

// LabelNode sets and removes some of a node's labels.
func LabelNode(tx *state.Tx, n *state.Node, in api.NodeLabels) error {
	for name, value := range in.Set {
		if err := spec.CheckLabel(name, value); err != nil {
			return api.InvalidField(strict.Key("set", name), "label", err.Error())
		}
	}
	labels := map[string]string{}
	maps.Copy(labels, n.Labels)
	for _, name := range in.Remove {
		delete(labels, name)
	}
	maps.Copy(labels, in.Set)
	if len(labels) > api.MaxNodeLabels {
		return api.Errorf(api.Invalid, "a node has %d labels at most; remove some", api.MaxNodeLabels)
	}
	tx.UpdateNode(n.Name, func(n *record.Node) { n.Labels = labels })
	return nil
}

// SetDraining drains a node for an operator, or lets it take pods again.
func SetDraining(tx *state.Tx, n *state.Node, draining bool) {
	tx.UpdateNode(n.Name, func(n *record.Node) { n.Draining, n.Uninstalled = draining, false })
}

// SetUninstalled lets a node drain itself, or undo that. It cannot undo an operator's drain.
func SetUninstalled(tx *state.Tx, n *state.Node, uninstalled bool) {
	if uninstalled && !n.Draining || !uninstalled && n.Uninstalled {
		tx.UpdateNode(n.Name, func(n *record.Node) { n.Draining, n.Uninstalled = uninstalled, uninstalled })
	}
}

// ForgetNode removes a node, and frees its units to run elsewhere.
func ForgetNode(tx *state.Tx, n *state.Node) error {
	if n.Connected() && n.Reserved.Pods > 0 {
		return api.Errorf(api.Conflict, "the node %s is connected and still has pods; run `zero node drain %[1]s` first", n.Name)
	}
	volumes := tx.VolumesOn(n.Name)
	if i := slices.IndexFunc(volumes, func(v *state.Volume) bool { return !v.Missing }); i >= 0 && n.Connected() {
		return api.Errorf(api.Conflict,
			"the node %s is connected and still has volumes, such as %s in the namespace %s; move or delete them first",
			n.Name, volumes[i].Name, volumes[i].Namespace)
	}
	for _, u := range tx.UnitsOn(n.Name) {
		forgetPod(tx, u)
	}
	volumeops.ForgetNode(tx, n.Name)
	tx.RemoveNode(n.Name)
	restore.ForgetNode(tx, n.Name)
	return nil
}

func forgetPod(tx *state.Tx, u *state.Unit) {
	if u.Pod.Live() {
		allocate.End(tx, u, unit.ReasonStop, tx.Now)
		transition.EndPod(tx, u, link.PodStatus{
			Pod: u.Pod.ID, Phase: link.Stopped, ExitCode: new(api.ExitUnknown), Reason: "its node " + u.Pod.Node + " was forgotten",
		})
	}
	switch {
	case u.Run != nil && !u.Run.Finished():
		reconcile.FinishRun(tx, u)
	case u.Run == nil && u.Keyed && reconcile.Finished(u): // with its pod goes the only sign that it has run
		tx.UpdateUnit(u, func(u *record.Unit) { u.Stopped = unit.ReasonStop })
	}
	transition.Withdraw(tx, u)
}
