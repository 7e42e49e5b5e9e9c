package compose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// ports converts what a service opens to clients outside the project.
func (c *converter) ports(s *service) {
	for _, port := range s.Ports {
		listen := s.listen(int(port.Target), port.Protocol, port.Name)
		public := c.public(s, port)
		switch {
		case public == nil:
		case listen.Public == nil || *listen.Public == *public:
			listen.Public = public
		default:
			c.refuse(s.key("ports"), "publishes the port %d twice, and a port has one public port; keep one of them", port.Target)
		}
	}
	for _, exposed := range s.Expose {
		// A range has no entry of its own, and is open to the other services like any port.
		text, protocol, _ := strings.Cut(exposed, "/")
		if number, err := strconv.Atoi(text); err == nil {
			s.listen(number, protocol, "")
		}
	}
}

// listen finds or adds the entry of a port.
func (s *service) listen(number int, protocolName, name string) *spec.Listen {
	wanted := spec.Listen{Port: spec.ListenPort(number)}
	if strings.EqualFold(protocolName, string(spec.UDP)) {
		wanted.Protocol = spec.UDP
	}
	names := map[string]bool{}
	for i, listen := range s.pod.Listens {
		if listen.Port == wanted.Port && listen.Protocol == wanted.Protocol {
			return &s.pod.Listens[i]
		}
		names[listen.Name] = true
	}
	if !strings.ContainsFunc(name, unicode.IsLetter) {
		name = fmt.Sprintf("%s-%s", cmp.Or(wanted.Protocol, spec.TCP), wanted.Port)
	}
	wanted.Name = convert.UnusedName(convert.Label(name), names)
	s.pod.Listens = append(s.pod.Listens, wanted)
	return &s.pod.Listens[len(s.pod.Listens)-1]
}

// public gives nil for a port that is not to be open on every address.
func (c *converter) public(s *service, port types.ServicePortConfig) *spec.Public {
	key := s.key("ports")
	address, _ := netip.ParseAddr(strings.Trim(cmp.Or(port.HostIP, c.defaultHostIP(s), "0.0.0.0"), "[]"))
	number, _ := strconv.Atoi(port.Published)
	switch {
	case address.IsLoopback():
		c.note(key, "the port %d was for the host alone, so it is not public; `zero forward %s %d:%[1]d -n %[4]s` opens it on your machine",
			port.Target, s.workload.Name, cmp.Or(number, int(port.Target)), c.Namespace)
	case !address.IsUnspecified():
		c.refuse(key, "binds one address, %s, and a public port is open on all of a node's; remove the address to open it to everyone, "+
			"or bind 127.0.0.1 and use `zero forward`", cmp.Or(port.HostIP, c.defaultHostIP(s)))
	case !c.reachesOutside(s):
		c.note(key, "are not public, as under Docker, since the service is on no network that leads outside")
	case number == 0:
		c.note(key, "a port with no single published number is public on a leased one, as under Docker; `zero units NAME` shows which")
		return &spec.Public{PerUnit: true}
	default:
		c.checkPublished(s, number, spec.Protocol(port.Protocol))
		return &spec.Public{Port: number}
	}
	return nil
}

// defaultHostIP is the address that one of the service's networks binds ports to, if they name none.
func (c *converter) defaultHostIP(s *service) (address string) {
	for _, name := range sortedKeys(s.Networks) {
		address = cmp.Or(address, c.project.Networks[name].DriverOpts["com.docker.network.bridge.host_binding_ipv4"])
	}
	return address
}

func (c *converter) checkPublished(s *service, number int, protocol spec.Protocol) {
	key := s.key("ports")
	if slices.Contains(link.ReservedPorts(), link.Port{Protocol: protocol, Number: uint16(number)}) {
		c.refuse(key, "every node keeps the port %d/%s for itself; publish another", number, protocol)
	}
	if leased := api.DefaultPortRange; leased.Contains(number) {
		c.note(key, "nodes lease the ports %d to %d to units, so a plan refuses %d unless they run with another --port-range",
			leased.First, leased.Last, number)
	}
	for _, other := range c.services {
		if other != s && slices.ContainsFunc(other.pod.Listens, func(l spec.Listen) bool {
			return l.Public != nil && l.Public.Port == number && cmp.Or(l.Protocol, spec.TCP) == protocol
		}) {
			c.refuse(key, "%s publishes the port %d/%s too; publish another", other.Name, number, protocol)
		}
	}
}
