package state

import (
	"iter"
	"slices"
	"strings"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/schemas/spec"
)

// A HostRoute is a host name and a path that a workload's current revision serves.
type HostRoute struct {
	Workload *Workload
	Host     string
	HTTP     *spec.PublicHTTP
}

// hostKey puts the names under one parent side by side, since a wildcard covers them all.
func hostKey(host string) string {
	label, parent, _ := strings.Cut(host, ".")
	return parent + " " + label + " "
}

func hostKeys(pod *spec.Pod, workload string) (keys []string) {
	for _, listen := range pod.Listens {
		if h := listen.HTTP(); h != nil {
			for _, host := range h.Hosts {
				keys = append(keys, hostKey(host)+workload)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// RoutesOf lists those of exactly one host name, which may be a wildcard.
func (v View) RoutesOf(host string) iter.Seq[HostRoute] { return v.routes(hostKey(host)) }

// AllRoutes lists every host name's.
func (v View) AllRoutes() iter.Seq[HostRoute] { return v.routes("") }

// RoutesBeside lists those of the host names that a request could match as well as this one, its own among them.
func (v View) RoutesBeside(host string) []HostRoute {
	label, parent, _ := strings.Cut(host, ".")
	if label == "*" {
		return slices.Collect(v.routes(parent + " "))
	}
	return slices.AppendSeq(slices.Collect(v.RoutesOf(host)), v.RoutesOf("*."+parent))
}

func (v View) routes(prefix string) iter.Seq[HostRoute] {
	return func(yield func(HostRoute) bool) {
		for rest, workload := range workloadsByHost.From(v, prefix, "") {
			parts, w := strings.Fields(" "+prefix+rest), Workloads.Get(v, workload)
			host := parts[0]
			if len(parts) > 2 {
				host = parts[1] + "." + parts[0]
			}
			for _, listen := range w.Current().Pod.Listens {
				if h := listen.HTTP(); h != nil && slices.Contains(h.Hosts, host) && !yield(HostRoute{w, host, h}) {
					return
				}
			}
		}
	}
}

// Hosts lists the host names that a workload, which may be nil, serves.
func (w *Workload) Hosts() (hosts []string) {
	if w == nil || w.Unpublished || w.Current() == nil {
		return nil
	}
	for _, listen := range w.Current().Pod.Listens {
		if h := listen.HTTP(); h != nil {
			hosts = append(hosts, h.Hosts...)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// RoutesMayDiffer reports whether a write of a workload may have changed its host names, or how they are served.
func RoutesMayDiffer(change db.Change[*Workload]) bool {
	before, after := change.Old, change.New
	return before == nil || after == nil || before.Current() != after.Current() || before.Unpublished != after.Unpublished
}
