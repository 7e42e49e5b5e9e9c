package server

import (
	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

func showNamespace(view state.View, n *record.Namespace) api.Namespace {
	prefix := state.Key(n.Name, "")
	return api.Namespace{
		ID: n.ID, Name: n.Name, CreatedAt: n.CreatedAt,
		Workloads: state.Workloads.Count(view, prefix), Secrets: state.Secrets.Count(view, prefix),
		Volumes: state.Volumes.Count(view, prefix),
	}
}

func (s *Server) listNamespaces(c call, _ api.None) (list api.Namespaces, err error) {
	view := s.Engine.View()
	visible := func(n *record.Namespace) bool { return c.sees(n.Name) }
	list.Namespaces, list.Page, err = pageOfVisible(c, view, state.Namespaces.Rows, "", visible, func(n *record.Namespace) api.Namespace {
		return showNamespace(view, n)
	})
	return list, err
}

func (s *Server) createNamespace(c call, in api.NewNamespace) (api.Namespace, error) {
	var n *record.Namespace
	c.audit.Namespace = in.Name
	view, err := s.update(c, func(tx *state.Tx) (err error) {
		n, err = commands.CreateNamespace(tx, in.Name)
		return err
	})
	if err != nil {
		return api.Namespace{}, err
	}
	return showNamespace(view, n), nil
}

func (s *Server) deleteNamespace(c call, _ api.None) (api.None, error) {
	return s.updateOnly(c, func(tx *state.Tx) error { return commands.DeleteNamespace(tx, c.PathValue("namespace")) })
}
