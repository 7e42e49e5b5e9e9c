package routes

import (
	"net/netip"

	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func newIngressChange() ingress.Change {
	return ingress.Change{
		Services: map[string]*ingress.Service{}, Units: map[string]map[string]*ingress.Unit{},
		Certificates: map[string]*link.Certificate{}, Challenges: map[string]*string{}, Callers: map[netip.Addr]*ingress.Caller{},
	}
}

// takeRoutes adds what has changed about a service's host names and units to a change.
func (m *model) takeRoutes(change ingress.Change, id string) {
	service := describeRoutes(m.services[id])
	m.countRoutes(m.proxied.Services[id], -1)
	m.countRoutes(service, +1)
	addIfChanged(m.proxied.Services, change.Services, id, service)
	if service == nil {
		delete(m.proxied.Units, id)
		return
	}
	if m.proxied.Units[id] == nil {
		m.proxied.Units[id] = map[string]*ingress.Unit{}
	}
	sent, changed := m.proxied.Units[id], map[string]*ingress.Unit{}
	for key := range sent {
		if m.endpoints[id][key] == nil {
			addIfChanged(sent, changed, key, nil)
		}
	}
	for key, endpoint := range m.endpoints[id] {
		addIfChanged(sent, changed, key, m.describeUnit(m.services[id], key, m.withLocalState(*endpoint)))
	}
	if len(changed) > 0 {
		change.Units[id] = changed
	}
}

// describeRoutes gives nil for a service that has no host name.
func describeRoutes(service *link.Service) *ingress.Service {
	if service == nil {
		return nil
	}
	var routes []ingress.Route
	for _, port := range service.Ports {
		if http := port.HTTP; http != nil {
			routes = append(routes, ingress.Route{
				Port: port.Name, Hosts: http.Hosts, Path: http.Path, TLS: http.TLS.Mode != spec.TLSNone, H2C: http.H2C,
				PerUnit: http.PerUnit, AccessLog: http.AccessLog,
			})
		}
	}
	if routes == nil {
		return nil
	}
	return &ingress.Service{Namespace: service.Namespace, NamespaceID: service.NamespaceID, Name: service.Name, Routes: routes,
		Holds: service.Wakes, HoldsUnits: service.WakesUnits, Measured: service.Measured}
}

func (m *model) describeUnit(service *link.Service, key string, endpoint link.Endpoint) *ingress.Unit {
	awaited := service.HoldsFor(key, endpoint)
	if !endpoint.Address.IsValid() {
		return &ingress.Unit{Awaited: awaited}
	}
	unit := &ingress.Unit{Address: endpoint.Address, Ports: map[string]uint16{}, Balanced: endpoint.Balanced}
	unit.Local, unit.Awaited = m.pods[endpoint.Pod] != nil, awaited
	for _, port := range service.Ports {
		if number, serves := portOf(endpoint, port); serves && port.HTTP != nil {
			unit.Ports[port.Name] = number
		}
	}
	return unit
}
