package server

import (
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func (s *Server) listNodes(c call, _ api.None) (list api.Nodes, err error) {
	filter, err := c.labelFilter()
	if err != nil {
		return list, err
	}
	view, matches := s.Engine.View(), func(n *state.Node) bool { return filter.Matches(n.Labels) }
	list.Nodes, list.Page, err = pageOfVisible(c, view, state.Nodes, "", matches, func(n *state.Node) api.Node {
		return c.nodeFor(status.Node(view, n))
	})
	return list, err
}

func (c call) showNode(view state.View) (api.Node, error) {
	n, err := view.Node(c.PathValue("name"))
	if err != nil {
		return api.Node{}, err
	}
	return c.nodeFor(status.Node(view, n)), nil
}

func (s *Server) getNode(c call, _ api.None) (api.Node, error) { return c.showNode(s.Engine.View()) }

// updateNode runs a command on the path's node.
func (s *Server) updateNode(c call, command func(*state.Tx, *state.Node) error) (state.View, error) {
	return s.update(c, func(tx *state.Tx) error {
		n, err := tx.Node(c.PathValue("name"))
		if err != nil {
			return err
		}
		return command(tx, n)
	})
}

func (s *Server) labelNode(c call, in api.NodeLabels) (api.Node, error) {
	view, err := s.updateNode(c, func(tx *state.Tx, n *state.Node) error {
		err := commands.LabelNode(tx, n, in)
		c.addDetail(spec.FormatLabels(state.Nodes.Get(tx, n.Name).Labels, ", "))
		return err
	})
	if err != nil {
		return api.Node{}, err
	}
	return c.showNode(view)
}

func (s *Server) setDraining(draining bool) func(call, api.None) (api.Node, error) {
	return func(c call, _ api.None) (api.Node, error) {
		view, err := s.updateNode(c, func(tx *state.Tx, n *state.Node) error {
			commands.SetDraining(tx, n, draining)
			return nil
		})
		if err != nil {
			return api.Node{}, err
		}
		return c.showNode(view)
	}
}

func (s *Server) forgetNode(c call, in api.ForgetNode) (api.None, error) {
	_, err := s.updateNode(c, func(tx *state.Tx, n *state.Node) error {
		if in.Confirm != n.Name {
			return api.InvalidField("confirm", "confirm", "must be the node's name, "+n.Name)
		}
		return commands.ForgetNode(tx, n)
	})
	return api.None{}, err
}
