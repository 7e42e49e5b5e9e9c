package routes

import (
	"net/netip"
	"slices"

	"github.com/zero/zero/internal/addresses"
	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// takeCluster tells the proxy of the cluster's machines. The node itself is a caller when it dials its address among the pods'.
func (m *model) takeCluster(change *ingress.Change) {
	gateway := podnet.Gateway(m.config.Firewall.Subnet)
	machines := slices.DeleteFunc(append([]netip.Addr{gateway, m.config.PublicAddress, m.config.Endpoint.Addr()}, m.hosts...),
		func(address netip.Addr) bool { return !address.Is4() || address.IsLoopback() })
	slices.SortFunc(machines, netip.Addr.Compare)
	m.proxied.Cluster = &ingress.Cluster{Pods: m.config.Firewall.Ranges.Pods, Machines: slices.Compact(machines)}
	m.hasPublicMachine = slices.ContainsFunc(m.proxied.Cluster.Machines, addresses.IsPublic)
	change.Cluster = m.proxied.Cluster
	addIfChanged(m.proxied.Callers, change.Callers, gateway, &ingress.Caller{AllPlain: true, AllTLS: true})
}

// describeCaller follows the rule for public ports: a pod may use a route if it may reach a node's address, or the port behind it.
// It gives nil for a pod that may use none.
func (m *model) describeCaller(policy *link.Policy) *ingress.Caller {
	if policy == nil {
		return nil
	}
	caller := ingress.Caller{AllPlain: m.reachesMachine(policy, spec.HTTPPort), AllTLS: m.reachesMachine(policy, spec.HTTPSPort)}
	for _, reach := range policy.Reaches {
		service := m.services[reach.WorkloadID]
		if service == nil {
			continue
		}
		for _, port := range service.Ports {
			if port.HTTP == nil || !reach.Port.Covers(link.Port{Protocol: port.Protocol, Number: port.Port}) {
				continue
			}
			if caller.Ports == nil {
				caller.Ports = map[string][]string{}
			}
			caller.Ports[reach.WorkloadID] = append(caller.Ports[reach.WorkloadID], port.Name)
		}
	}
	if !caller.AllPlain && !caller.AllTLS && caller.Ports == nil {
		return nil
	}
	return &caller
}

func (m *model) reachesMachine(policy *link.Policy, port uint16) bool {
	internet := policy.Internet && (len(policy.InternetPorts) == 0 || slices.Contains(policy.InternetPorts, tcpPort(port)))
	return internet && m.hasPublicMachine || slices.ContainsFunc(policy.CIDRs, func(c link.CIDR) bool {
		return (len(c.Ports) == 0 || slices.Contains(c.Ports, tcpPort(port))) &&
			slices.ContainsFunc(m.proxied.Cluster.Machines, c.Range.Contains)
	})
}

func tcpPort(number uint16) link.Port { return link.Port{Protocol: spec.TCP, Number: number} }
