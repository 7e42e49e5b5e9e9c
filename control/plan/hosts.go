package plan

import (
	"fmt"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// checkHosts keeps a host name to one namespace, a path of it to one workload, and ports 80 and 443 to one use.
// What a set replaces does not count: it gives its names up, or else the set was refused for having them twice.
func checkHosts(s state.View, set *Set, planned *spec.Spec, caller api.Identity) (faults []strict.Fault) {
	stays := func(w *state.Workload) bool { return w.Key != planned.Path() && !set.replaces(w.Key) }
	for i, listen := range planned.Pod.Listens {
		field := strict.Index("pod.listens", i) + ".public"
		fault := func(field, message string) {
			if message != "" {
				faults = append(faults, strict.Fault{Field: field, Rule: "unique", Message: message})
			}
		}
		if h := listen.HTTP(); h != nil {
			fault(field+".http", webPortOwner(s, planned, stays, caller))
			for j, host := range h.Hosts {
				fault(strict.Index(field+".http.hosts", j), hostClash(s, planned, host, h, stays))
			}
		} else if listen.IsWebPort() {
			fault(field+".port", hostServer(s, stays))
		}
	}
	return faults
}

// webPortOwner says which workload keeps nodes from serving host names, or gives "".
func webPortOwner(s state.View, planned *spec.Spec, counts func(*state.Workload) bool, caller api.Identity) string {
	if slices.ContainsFunc(planned.Pod.Listens, spec.Listen.IsWebPort) {
		return spec.WebPortTaken("this workload")
	}
	for _, port := range []int{spec.HTTPPort, spec.HTTPSPort} {
		if w := s.PublicOwner(spec.Port{Port: port, Protocol: spec.TCP}); w != nil && counts(w) {
			return spec.WebPortTaken(ownerOfPort(w, caller))
		}
	}
	return ""
}

// hostServer says that ports 80 and 443 serve another workload's host names, or gives "".
func hostServer(s state.View, counts func(*state.Workload) bool) string {
	for route := range s.AllRoutes() {
		if counts(route.Workload) {
			return `nodes serve host names at this port; use "http": {"hosts": […]} here too, or choose another port`
		}
	}
	return ""
}

// hostClash says why a workload cannot serve a host name, or gives "". It names nothing of another namespace.
func hostClash(s state.View, planned *spec.Spec, host string, h *spec.PublicHTTP, counts func(*state.Workload) bool) string {
	if clash := planned.Pod.TLSClash(host, h); clash != "" {
		return clash
	}
	use := spec.HostUse{Namespace: planned.Namespace, Host: host, HTTP: h}
	for _, other := range s.RoutesBeside(host) {
		w := other.Workload
		clash := use.Clash(spec.HostUse{Namespace: w.Namespace, Host: other.Host, HTTP: other.HTTP}, "the workload "+w.Name)
		if clash != "" && counts(w) {
			return clash
		}
	}
	return ""
}

// takesHostsOf reports whether a spec needs the host names, or the ports 80 and 443, that a workload has.
func takesHostsOf(s state.View, planned *spec.Spec, w *state.Workload) bool {
	if !planned.Pod.HasHosts() {
		return w.Current().Pod.HasHosts() && slices.ContainsFunc(planned.Pod.Listens, spec.Listen.IsWebPort)
	}
	if !w.Current().Pod.HasHosts() {
		return slices.ContainsFunc(w.Current().Pod.Listens, spec.Listen.IsWebPort)
	}
	return slices.ContainsFunc(planned.Pod.Listens, func(listen spec.Listen) bool {
		h := listen.HTTP()
		return h != nil && slices.ContainsFunc(h.Hosts, func(host string) bool {
			return hostClash(s, planned, host, h, func(other *state.Workload) bool { return other.ID == w.ID }) != ""
		})
	})
}

// uncheckedHosts warns of a pod that counts as ready by a port with no host names, while another has some.
func uncheckedHosts(pod *spec.Pod) []string {
	routed := slices.DeleteFunc(slices.Clone(pod.Listens), func(listen spec.Listen) bool { return listen.HTTP() == nil })
	for i := range pod.Containers {
		port := pod.ReadinessPort(i)
		if port == 0 || len(routed) == 0 || slices.ContainsFunc(routed, func(listen spec.Listen) bool { return int(listen.Port) == port }) {
			continue
		}
		return []string{fmt.Sprintf("the pod is ready once port %s accepts, but its host names lead to the port %s; "+
			"put that first in pod.listens, or give it a readiness probe", spec.ListenPort(port), routed[0].Name)}
	}
	return nil
}
