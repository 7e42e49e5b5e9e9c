package spec

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/zero/zero/internal/addresses"
	"github.com/zero/zero/schemas/strict"
)

// exposure checks whom each port is opened to.
func (c *checker) exposure(listens []Listen) {
	taken, routes := map[Port]bool{}, map[string]bool{}
	for i, listen := range listens {
		field := strict.Index("pod.listens", i)
		for j, caller := range listen.From {
			c.name(strict.Index(field+".from", j)+".namespace", caller.Namespace)
			c.name(strict.Index(field+".from", j)+".workload", caller.Workload)
		}
		if listen.Public == nil {
			continue
		}
		if listen.Port == AnyPort {
			c.fault(field+".public", "dependent", `a public port leads to one port, not to "any"; add an entry with that port's number`)
		}
		c.oneOf(field+".public", []string{"http", "port", "per_unit"}, listen.HTTP() != nil, listen.Public.Port != 0, listen.Public.PerUnit)
		if listen.HTTP() != nil {
			c.http(field+".public.http", listen, routes)
		}
		port := Port{listen.Public.Port, cmp.Or(listen.Protocol, TCP)}
		if port.Port != 0 && taken[port] {
			c.fault(field+".public.port", "unique", "another entry has this public port and protocol")
		}
		taken[port] = true
	}
}

func (c *checker) connects(connects []Connect) {
	for i, connect := range connects {
		field, hasPort := strict.Index("pod.connects", i), connect.Port != PortRef{}
		c.oneOf(field, []string{"workload", "internet", "host", "cidr", "grant"}, connect.Workload != "", connect.Internet,
			connect.Host != "", connect.CIDR != "", connect.Grant != "")
		c.needs(field+".namespace", connect.Namespace != "", "workload", connect.Workload != "")
		c.needs(field+".port", hasPort, "workload; internet, a host and a cidr take ports", connect.Workload != "")
		c.needs(field+".as", len(connect.As) > 0, "workload", connect.Workload != "")
		c.needs(field+".ports", len(connect.Ports) > 0, "internet, host or cidr; a workload takes port",
			connect.Internet || connect.Host != "" || connect.CIDR != "")
		for _, name := range [][2]string{{".workload", connect.Workload}, {".namespace", connect.Namespace}, {".port", connect.Port.Name},
			{".grant", connect.Grant}} {
			if name[1] != "" {
				c.name(field+name[0], name[1])
			}
		}
		if connect.Grant != "" && slices.ContainsFunc(connects, func(other Connect) bool { return other.Workload == connect.Grant }) {
			c.fault(field+".grant", "unique", "the pod also connects to a workload of this name; accept the grant under another")
		}
		if connect.Host != "" {
			if err := CheckEgressHost(connect.Host); err != nil {
				c.fault(field+".host", "host", err.Error())
			}
		}
		if connect.CIDR != "" {
			c.cidr(field+".cidr", connect.CIDR)
		}
	}
}

func (c *checker) cidr(field, text string) {
	prefix, err := parseRange(text)
	if err != nil || !prefix.Addr().Is4() {
		c.fault(field, "cidr", "must be a range of IPv4 addresses, such as 192.168.1.0/24")
		return
	}
	if meant := prefix.Masked().String(); meant != text {
		c.fault(field, "cidr", fmt.Sprintf("a range is its first address and a length; did you mean %q?", meant), meant)
		return
	}
	for _, closed := range addresses.Unreachable {
		if closed.Bits() <= prefix.Bits() && closed.Contains(prefix.Addr()) {
			c.fault(field, "reserved", fmt.Sprintf("no pod can reach %s; remove this entry", closed))
		}
	}
}

// parseRange reads a range, or an address as the range that holds it alone.
func parseRange(text string) (netip.Prefix, error) {
	if !strings.Contains(text, "/") {
		text += "/32"
	}
	return netip.ParsePrefix(text)
}

// listens returns the entries by name.
func (c *checker) listens(listens []Listen) map[string]Listen {
	byName, taken := map[string]Listen{}, map[Port]bool{}
	for i, listen := range listens {
		field, port := strict.Index("pod.listens", i), Port{Port: int(listen.Port), Protocol: cmp.Or(listen.Protocol, TCP)}
		c.name(field+".name", listen.Name)
		if _, err := strconv.Atoi(listen.Name); err == nil {
			c.fault(field+".name", "name", "a port's name needs a letter, so that it cannot be read as a number")
		}
		if _, ok := byName[listen.Name]; ok {
			c.fault(field+".name", "unique", "another port has this name")
		}
		if taken[port] && listen.Port != LeasedPort {
			c.fault(field+".port", "unique", "another entry has this port and protocol")
		}
		byName[listen.Name], taken[port] = listen, true
	}
	return byName
}
