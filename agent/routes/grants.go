package routes

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/zero/zero/network/dns"
	"github.com/zero/zero/network/grant"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// To the firewall and DNS, a grant that a pod calls is a service whose one unit is the keeper's relay.

func grantService(called link.GrantCalled) string { return "grant " + called.Address.Addr().String() }

func grantPort(called link.GrantCalled) link.Port {
	return link.Port{Protocol: spec.TCP, Number: called.Address.Port()}
}

// reachGrants opens the grants of a pod's policy to it.
func (m *model) reachGrants(policy *link.Policy, rules *nft.Pod, names *dns.Pod) {
	for _, called := range policy.Grants {
		rules.Reaches = append(rules.Reaches, nft.Reach{Service: called.Address.Addr(), Port: grantPort(called)})
		names.Connects[called.Name+"."+policy.Namespace] = grantService(called)
		m.hasGrants = true
	}
}

// takeGrants adds what has changed about grants to some work. It costs nothing on a node that has none.
func (m *model) takeGrants(w *work, resend bool) {
	if !m.hasGrants && len(m.served) == 0 && !resend {
		return
	}
	relay := m.relayState()
	m.hasGrants = len(relay.Served)+len(relay.Called) > 0
	if !resend && reflect.DeepEqual(relay, m.relay) {
		return
	}
	frontends := map[string]*nft.Service{}
	for _, called := range m.relay.Called {
		frontends[grantService(called.GrantCalled)] = nil
	}
	for _, called := range relay.Called {
		address := called.Address.Addr()
		frontends[grantService(called.GrantCalled)] = &nft.Service{Address: address, Frontends: map[nft.Frontend]nft.Targets{
			{Address: address, Port: grantPort(called.GrantCalled)}: {Balanced: []netip.AddrPort{netip.AddrPortFrom(relay.Own,
				grant.PodPort)}},
		}}
	}
	for id, frontend := range frontends {
		var name *dns.Workload
		w.firewall.Services[id] = frontend
		if frontend != nil {
			name = &dns.Workload{Address: frontend.Address}
		}
		addIfChanged(m.dnsWorkloads, w.names.Workloads, id, name)
	}
	m.relay, w.relay = relay, &relay
}

func (m *model) relayState() grant.State {
	state := grant.State{Version: grant.Version, Own: podnet.Gateway(m.config.Firewall.Subnet)}
	for _, wanted := range m.served {
		served := grant.Served{GrantEnd: wanted.GrantEnd}
		if service := m.services[wanted.WorkloadID]; service != nil {
			for _, port := range service.Ports {
				if port.Name == wanted.Port && port.Protocol == spec.TCP {
					served.Target = netip.AddrPortFrom(service.Address, port.Port)
				}
			}
		}
		state.Served = append(state.Served, served)
	}
	byAddress := map[netip.AddrPort]grant.Called{}
	for id, p := range m.pods {
		if policy := m.policies[id]; policy != nil {
			for _, called := range policy.Grants {
				byAddress[called.Address] = grant.Called{GrantCalled: called, Pods: append(byAddress[called.Address].Pods, p.address)}
			}
		}
	}
	for _, address := range slices.SortedFunc(maps.Keys(byAddress), netip.AddrPort.Compare) {
		slices.SortFunc(byAddress[address].Pods, netip.Addr.Compare)
		state.Called = append(state.Called, byAddress[address])
	}
	return state
}
