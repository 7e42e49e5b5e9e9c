package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/strict"
)

// A HostUse is a host name that a workload serves.
type HostUse struct {
	Namespace, Host string
	HTTP            *PublicHTTP
}

// Clash says why a host name cannot be served beside one that another workload has and that overlaps it, or gives "".
// A message calls the other workload by its label, unless that is of another namespace.
func (u HostUse) Clash(other HostUse, label string) string {
	switch {
	case u.Namespace != other.Namespace:
		return fmt.Sprintf("another namespace serves %s, or a name that overlaps it; a host name belongs to one namespace", u.Host)
	case u.Host != other.Host:
		return ""
	case u.HTTP.Prefix() == other.HTTP.Prefix():
		return fmt.Sprintf("%s serves %s%s; choose another host or path", label, u.Host, cmp.Or(u.HTTP.Path, "/"))
	}
	return u.HTTP.TLS.clash(other.HTTP.TLS, label, u.Host)
}

func (t TLS) clash(other TLS, label, host string) string {
	if t.Secret() == other.Secret() && (t.Mode == TLSNone) == (other.Mode == TLSNone) {
		return ""
	}
	return fmt.Sprintf("%s serves %s with another tls; a host name has one certificate, so give both the same", label, host)
}

// TLSClash says why a pod cannot serve a host name under one of its routes, if another of them has it with another tls.
func (p *Pod) TLSClash(host string, h *PublicHTTP) (message string) {
	for _, listen := range p.Listens {
		if other := listen.HTTP(); other != nil && slices.Contains(other.Hosts, host) {
			message = cmp.Or(message, h.TLS.clash(other.TLS, "the port "+listen.Name, host))
		}
	}
	return message
}

// IsWebPort reports whether it has, as a public port of its own, one of those at which nodes serve host names.
func (l Listen) IsWebPort() bool {
	return l.OpensPort() && l.Protocol != UDP && (l.Public.Port == HTTPPort || l.Public.Port == HTTPSPort)
}

// HasHosts reports whether any port is served under a host name.
func (p *Pod) HasHosts() bool {
	return slices.ContainsFunc(p.Listens, func(l Listen) bool { return l.HTTP() != nil })
}

// WebPortTaken says that a workload's public port keeps nodes from serving host names.
func WebPortTaken(label string) string {
	return "host names are served at TCP ports 80 and 443, and " + label + " has one of them as a public port; give it a host name instead"
}

// setHosts holds the host names of a set's earlier specs.
type setHosts struct {
	label func(index int) string
	// byHost has each under its name, and byParent under what follows its first label.
	byHost, byParent map[string][]setHost
}

type setHost struct {
	HostUse
	index int
}

// checkSetHosts adds the faults that the specs' host names have among each other.
func checkSetHosts(specs []Spec, label func(index int) string, faults [][]strict.Fault) {
	seen := setHosts{label, map[string][]setHost{}, map[string][]setHost{}}
	webPortOwner := slices.IndexFunc(specs, func(s Spec) bool { return slices.ContainsFunc(s.Pod.Listens, Listen.IsWebPort) })
	for i := range specs {
		fault := func(field, message string) {
			if message != "" {
				faults[i] = append(faults[i], strict.Fault{Field: field, Rule: "unique", Message: message})
			}
		}
		for j, listen := range specs[i].Pod.Listens {
			h, field := listen.HTTP(), strict.Index("pod.listens", j)+".public.http"
			if h == nil {
				continue
			}
			if webPortOwner >= 0 {
				fault(field, WebPortTaken(label(webPortOwner)))
			}
			for k, host := range h.Hosts {
				use := setHost{HostUse{cmp.Or(specs[i].Namespace, DefaultNamespace), host, h}, i}
				fault(strict.Index(field+".hosts", k), cmp.Or(seen.add(use), specs[i].Pod.TLSClash(host, h)))
			}
		}
	}
}

// add gives a host name's first clash with those before it, or "".
func (s setHosts) add(use setHost) string {
	first, parent, _ := strings.Cut(use.Host, ".")
	overlapping := s.byParent[parent]
	if first != "*" {
		overlapping = slices.Concat(s.byHost[use.Host], s.byHost["*."+parent])
	}
	for _, other := range overlapping {
		if other.index == use.index {
			continue
		}
		if clash := use.Clash(other.HostUse, s.label(other.index)); clash != "" {
			return clash
		}
	}
	s.byHost[use.Host], s.byParent[parent] = append(s.byHost[use.Host], use), append(s.byParent[parent], use)
	return ""
}
