package server

import (
	"time"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// sees reports whether the caller may know what a namespace has. The empty one is the cluster's own.
func (c *caller) sees(namespace string) bool { return c.Has(api.Viewer, namespace) }

// readsLogs reports whether the caller may see what the containers of the path's workload have written.
func (c call) readsLogs() bool {
	return c.Has(api.Operator, c.PathValue("namespace")) || c.scope != nil && c.scope.Allows(spec.AllowLogs)
}

// predates reports whether something happened in an earlier namespace of this name, which only an admin may know of.
func (c *caller) predates(view state.View, namespace string, at time.Time) bool {
	if c.IsAdmin() {
		return false
	}
	n := state.Namespaces.Get(view, namespace)
	return n == nil || at.Before(n.CreatedAt)
}

// seesChange reports whether the caller may know that an object has changed. inDeletedNamespace is as changes.Filter says.
func (c *caller) seesChange(view state.View, object api.Object, inDeletedNamespace bool) bool {
	switch {
	case c.IsAdmin(), object.Kind == api.KindNode, object.Kind == api.KindImage && object.Namespace == "":
		return true
	case inDeletedNamespace:
		return false
	case object.Kind == api.KindCertificate:
		certificate := state.Certificates.Get(view, object.Name)
		return certificate != nil && c.sees(certificate.Namespace)
	}
	return c.sees(object.Owner())
}

// nodeFor leaves out, for all but an admin, the texts that may name any namespace's workloads, and how the machine is set up.
func (c *caller) nodeFor(n api.Node) api.Node {
	if c.IsAdmin() {
		return n
	}
	return api.Node{
		Name: n.Name, State: n.State, Connected: n.Connected, Draining: n.Draining, Labels: n.Labels, PublicAddress: n.PublicAddress,
		Pods: n.Pods, ReservedMemoryMiB: n.ReservedMemoryMiB, ReservedCPU: n.ReservedCPU,
		Host: api.Host{Architecture: n.Host.Architecture, CPUs: n.Host.CPUs, MemoryMiB: n.Host.MemoryMiB, MaxPods: n.Host.MaxPods},
	}
}
