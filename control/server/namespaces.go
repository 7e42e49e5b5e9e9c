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
		Volumes: state.Volumes.Count(view, prefix), Use: view.UseOf(n.Name).Total, Caps: n.Caps,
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

func (s *Server) setCaps(c call, change api.CapsChange) (api.Namespace, error) {
	var shown api.Namespace
	_, err := s.update(c, func(tx *state.Tx) error {
		if err := commands.SetCaps(tx, c.PathValue("namespace"), change); err != nil {
			return err
		}
		shown = showNamespace(tx.View, state.Namespaces.Get(tx, c.PathValue("namespace")))
		c.addDetail(shown.Caps.String())
		return nil
	})
	return shown, err
}

func (s *Server) deleteNamespace(c call, _ api.None) (api.None, error) {
	return s.updateOnly(c, func(tx *state.Tx) error { return commands.DeleteNamespace(tx, c.PathValue("namespace")) })
}
