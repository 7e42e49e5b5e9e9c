package plan

import (
	"fmt"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// checkHosts keeps a host name to one namespace, a path of it to one workload, and ports 80 and 443 to one use.
func checkHosts(s state.View, planned *spec.Spec) (faults []strict.Fault) {
	for i, listen := range planned.Pod.Listens {
		field := strict.Index("pod.listens", i) + ".public"
		fault := func(field, message string) {
			if message != "" {
				faults = append(faults, strict.Fault{Field: field, Rule: "unique", Message: message})
			}
		}
		if h := listen.HTTP(); h != nil {
			fault(field+".http", webPortOwner(s, planned))
			for j, host := range h.Hosts {
				fault(strict.Index(field+".http.hosts", j), hostClash(s, planned, host, h))
			}
		} else if isWebPort(listen) {
			fault(field+".port", hostServer(s, planned))
		}
	}
	return faults
}

func isWebPort(listen spec.Listen) bool {
	return listen.OpensPort() && listen.Protocol == spec.TCP &&
		(listen.Public.Port == spec.HTTPPort || listen.Public.Port == spec.HTTPSPort)
}

func isPlanned(w *state.Workload, planned *spec.Spec) bool {
	return w.Namespace == planned.Namespace && w.Name == planned.Name
}

// webPortOwner says which workload keeps nodes from serving host names, or gives "".
func webPortOwner(s state.View, planned *spec.Spec) string {
	const advice = "host names are served at TCP ports 80 and 443, and %s has one of them as a public port; give it a host name instead"
	if slices.ContainsFunc(planned.Pod.Listens, isWebPort) {
		return fmt.Sprintf(advice, "this workload")
	}
	for _, port := range []int{spec.HTTPPort, spec.HTTPSPort} {
		if w := s.PublicOwner(spec.Port{Port: port, Protocol: spec.TCP}); w != nil && !isPlanned(w, planned) {
			return fmt.Sprintf(advice, fmt.Sprintf("the workload %s of the namespace %s", w.Name, w.Namespace))
		}
	}
	return ""
}

// hostServer says that ports 80 and 443 serve another workload's host names, or gives "".
func hostServer(s state.View, planned *spec.Spec) string {
	for route := range s.AllRoutes() {
		if !isPlanned(route.Workload, planned) {
			return `nodes serve host names at this port; use "http": {"hosts": […]} here too, or choose another port`
		}
	}
	return ""
}

// hostClash says why a workload cannot serve a host name, or gives "". It names nothing of another namespace.
func hostClash(s state.View, planned *spec.Spec, host string, h *spec.PublicHTTP) string {
	differs := func(other *spec.PublicHTTP) bool {
		return other.TLS.Mode != h.TLS.Mode || other.TLS.Secret() != h.TLS.Secret()
	}
	const sameTLS = "%s serves %s with another tls; a host name has one certificate, so give both the same"
	for _, listen := range planned.Pod.Listens {
		if other := listen.HTTP(); other != nil && slices.Contains(other.Hosts, host) && differs(other) {
			return fmt.Sprintf(sameTLS, "the port "+listen.Name, host)
		}
	}
	for _, other := range s.RoutesBeside(host) {
		switch w := other.Workload; {
		case w.Namespace != planned.Namespace:
			return fmt.Sprintf("another namespace serves %s, or a name that overlaps it; a host name belongs to one namespace", host)
		case isPlanned(w, planned) || other.Host != host:
		case other.HTTP.Prefix() == h.Prefix():
			return fmt.Sprintf("the workload %s serves %s%s; choose another host or path", w.Name, host, h.Path)
		case differs(other.HTTP):
			return fmt.Sprintf(sameTLS, "the workload "+w.Name, host)
		}
	}
	return ""
}
