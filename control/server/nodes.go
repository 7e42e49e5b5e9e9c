package server

import (
	"maps"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

func showNode(n *state.Node) api.Node {
	shown := api.Node{Name: n.Name, Connected: n.Connected, Labels: n.Labels, Subnet: n.Subnet, Pods: n.Reserved.Pods, ReservedMemoryMiB: n.Reserved.MemoryMiB}
	if n.Host != nil {
		shown.Host = *n.Host
	}
	if n.Refused != "" {
		shown.Host.Warnings = append([]string{n.Refused}, shown.Host.Warnings...)
	}
	return shown
}

func (s *Server) listNodes(call, api.None) (api.Nodes, error) {
	return read(s, func(cluster *state.State) (list api.Nodes, _ error) {
		for _, name := range slices.Sorted(maps.Keys(cluster.Nodes)) {
			list.Nodes = append(list.Nodes, showNode(cluster.Nodes[name]))
		}
		return list, nil
	})
}

func (s *Server) setNodeLabels(c call, in api.NodeLabels) (api.Node, error) {
	for name, value := range in.Labels {
		if err := spec.CheckLabel(name, value); err != nil {
			return api.Node{}, invalidField(strict.Key("labels", name), "label", err.Error())
		}
	}
	return write(s, c, func(cluster *state.State, _ state.Moment) (api.Node, error) {
		n := cluster.Nodes[c.PathValue("name")]
		if n == nil {
			return api.Node{}, api.Errorf(api.NotFound, "there is no node %.80q; `zero node list` shows those there are", c.PathValue("name"))
		}
		n.Labels = in.Labels
		cluster.SaveNode(n)
		return showNode(n), nil
	})
}
