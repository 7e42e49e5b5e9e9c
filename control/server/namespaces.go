package server

import (
	"maps"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func (c call) namespace(cluster *state.State) (*state.Namespace, error) {
	return cluster.Namespace(c.PathValue("namespace"))
}

func readNamespace[T any](s *Server, c call, view func(*state.State, *state.Namespace) T) (T, error) {
	return read(s, func(cluster *state.State) (none T, _ error) {
		n, err := c.namespace(cluster)
		if err != nil {
			return none, err
		}
		return view(cluster, n), nil
	})
}

// byName shows each value of a map, in the order of their names.
func byName[V, Shown any](named map[string]V, show func(V) Shown) (shown []Shown) {
	for _, name := range slices.Sorted(maps.Keys(named)) {
		shown = append(shown, show(named[name]))
	}
	return shown
}

func showNamespace(n *state.Namespace) api.Namespace {
	return api.Namespace{ID: n.ID, Name: n.Name, CreatedAt: n.CreatedAt, Workloads: len(n.Workloads), Secrets: len(n.Secrets),
		Volumes: len(n.Volumes)}
}

func (s *Server) listNamespaces(call, api.None) (api.Namespaces, error) {
	return read(s, func(cluster *state.State) (api.Namespaces, error) {
		return api.Namespaces{Namespaces: byName(cluster.Namespaces, showNamespace)}, nil
	})
}

func (s *Server) createNamespace(c call, in api.NewNamespace) (api.Namespace, error) {
	if err := spec.CheckName(in.Name); err != nil {
		return api.Namespace{}, invalidField("name", "name", err.Error())
	}
	return write(s, c, func(cluster *state.State, at state.Moment) (api.Namespace, error) {
		if cluster.Namespaces[in.Name] != nil {
			return api.Namespace{}, api.Errorf(api.Conflict, "the namespace %s exists already", in.Name)
		}
		n := &state.Namespace{ID: at.NewID(), Name: in.Name, CreatedAt: at.Now.UTC()}
		cluster.AddNamespace(n)
		return showNamespace(n), nil
	})
}

func (s *Server) deleteNamespace(c call, _ api.None) (api.None, error) {
	return api.None{}, s.Engine.Write(c.Context(), func(cluster *state.State, _ state.Moment) error {
		n, err := c.namespace(cluster)
		switch {
		case err != nil:
			return err
		case n.Name == spec.DefaultNamespace:
			return api.Errorf(api.Invalid, "the namespace %s always exists, and cannot be deleted", n.Name)
		case len(n.Workloads)+len(n.Secrets) > 0:
			return api.Errorf(api.Conflict, "the namespace %s is not empty (workloads: %d, secrets: %d); delete those first",
				n.Name, len(n.Workloads), len(n.Secrets))
		case len(n.Volumes) > 0:
			return api.Errorf(api.Conflict, "the namespace %s holds volumes; `zero volume list -n %[1]s` shows them: delete those first",
				n.Name)
		case len(n.Grants) > 0:
			return api.Errorf(api.Conflict, "the namespace %s has grants; revoke those first", n.Name)
		}
		cluster.RemoveNamespace(n)
		return nil
	})
}
