package server

import (
	"maps"

	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

func (s *Server) listNodes(call, api.None) (api.Nodes, error) {
	return read(s, func(cluster *state.State) (api.Nodes, error) {
		return api.Nodes{Nodes: byName(cluster.Nodes, func(n *state.Node) api.Node { return status.Node(cluster, n) })}, nil
	})
}

func (s *Server) getNode(c call, _ api.None) (api.Node, error) {
	return read(s, func(cluster *state.State) (api.Node, error) {
		n, err := cluster.Node(c.PathValue("name"))
		if err != nil {
			return api.Node{}, err
		}
		return status.Node(cluster, n), nil
	})
}

// changeNode stores a change of the node that the path names.
func (s *Server) changeNode(c call, change func(*state.Node) error) (api.Node, error) {
	return write(s, c, func(cluster *state.State, _ state.Moment) (api.Node, error) {
		n, err := cluster.Node(c.PathValue("name"))
		if err == nil {
			err = change(n)
		}
		if err != nil {
			return api.Node{}, err
		}
		cluster.SaveNode(n)
		return status.Node(cluster, n), nil
	})
}

func (s *Server) labelNode(c call, in api.NodeLabels) (api.Node, error) {
	for name, value := range in.Set {
		if err := spec.CheckLabel(name, value); err != nil {
			return api.Node{}, invalidField(strict.Key("set", name), "label", err.Error())
		}
	}
	return s.changeNode(c, func(n *state.Node) error {
		labels := map[string]string{} // a new map, since answers and updates under way share the old one
		maps.Copy(labels, n.Labels)
		for _, name := range in.Remove {
			delete(labels, name)
		}
		maps.Copy(labels, in.Set)
		if len(labels) > api.MaxNodeLabels {
			return api.Errorf(api.Invalid, "a node has %d labels at most; remove some", api.MaxNodeLabels)
		}
		n.Labels = labels
		return nil
	})
}

func (s *Server) setDraining(draining bool) func(call, api.None) (api.Node, error) {
	return func(c call, _ api.None) (api.Node, error) {
		return s.changeNode(c, func(n *state.Node) error {
			n.Draining, n.Uninstalled = draining, false
			return nil
		})
	}
}

func (s *Server) forgetNode(c call, in api.ForgetNode) (api.None, error) {
	return write(s, c, func(cluster *state.State, at state.Moment) (api.None, error) {
		n, err := cluster.Node(c.PathValue("name"))
		if err != nil {
			return api.None{}, err
		}
		if in.Confirm != n.Name {
			return api.None{}, invalidField("confirm", "confirm", "must be the node's name, "+n.Name)
		}
		return api.None{}, reconcile.Forget(cluster, n, at)
	})
}
