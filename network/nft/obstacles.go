package nft

import (
	"bytes"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/network/links"
	"github.com/zero/zero/network/nft/trace"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

// Obstacles are what the machine puts in the way of Zero's traffic. Each says what to do about it.
type Obstacles struct {
	// Pods holds those that keep pods from working.
	Pods []string
	// Ports holds those that close a port to other machines.
	Ports map[link.Port][]string
	// Unknown names the firewalls that cannot be read.
	Unknown []string
}

// FindObstacles is for a machine that may have no table yet. Of the config, it needs no more than is known.
func FindObstacles(config Config) Obstacles { return findObstacles(new(nftables.Conn), config) }

const linkAdvice = "accept traffic from and to the links " + podLinks + "* and " + meshLink

func findObstacles(conn *nftables.Conn, config Config) Obstacles {
	found, uplink := Obstacles{Ports: map[link.Port][]string{}}, findUplink(config.Address)
	if err := found.addFirewalls(conn, config, uplink); err != nil {
		found.Unknown = append(found.Unknown, fmt.Sprintf("another firewall cannot be read (%v); have it %s", err, linkAdvice))
	}
	if legacy, _ := os.ReadFile("/proc/net/ip_tables_names"); bytes.Contains(legacy, []byte("filter")) {
		found.Unknown = append(found.Unknown, "iptables-legacy is in use; if it drops by default, have it "+linkAdvice)
	}
	setting := "/proc/sys/net/ipv4/conf/" + uplink.Name + "/forwarding"
	if on, err := readNumber(setting); err == nil && on == 0 && isForwarding() {
		found.Pods = append(found.Pods, fmt.Sprintf("forwarding is off on the link %s, which cuts pods off from other machines; "+
			"write 1 to %s, and change the network configuration that turned it off", uplink.Name, setting))
	}
	return found
}

func (o *Obstacles) addFirewalls(conn *nftables.Conn, config Config, uplink *net.Interface) error {
	rules, err := trace.Read(conn, tableName, guardName, namesTable)
	if err != nil {
		return err
	}
	for _, packet := range podPackets(config, uplink) {
		chains, err := rules.Dropping(packet)
		if err != nil {
			return err
		}
		for _, c := range chains {
			if advice := adviseOnPods(c); !isIPTables(c) && !slices.Contains(o.Pods, advice) {
				o.Pods = append(o.Pods, advice)
			}
		}
	}
	for _, port := range config.Inbound {
		chains, err := rules.Dropping(trace.Packet{In: uplink, Protocol: protocolNumber(port.Protocol), Port: port.Number})
		if err != nil {
			return err
		}
		for _, c := range chains {
			o.Ports[port] = append(o.Ports[port], adviseOnPort(conn, c, port))
		}
	}
	return nil
}

// podPackets gives a packet for each way that pods' traffic takes through the machine.
func podPackets(config Config, uplink *net.Interface) []trace.Packet {
	pod, mesh := absentLink(podLinks+"0123456789ab"), absentLink(meshLink)
	var gateway, address netip.Addr
	if config.Subnet.IsValid() {
		gateway = podnet.Gateway(config.Subnet)
		address = gateway.Next()
	}
	packets := []trace.Packet{
		{In: pod, Out: pod, Source: address, Destination: address},
		{In: pod, Out: mesh, Source: address},
		{In: mesh, Out: pod, Destination: address},
		{In: pod, Out: uplink, Source: address},
		{In: uplink, Out: pod, Destination: address, Translated: true},
	}
	for _, port := range append([]uint16{53}, config.NodePorts...) {
		packets = append(packets, trace.Packet{In: pod, Source: address, Destination: gateway, Port: port})
	}
	for i := range packets {
		packets[i].Protocol = unix.IPPROTO_TCP
	}
	return append(packets, trace.Packet{In: pod, Source: address, Destination: gateway, Protocol: unix.IPPROTO_UDP, Port: 53})
}

// absentLink has an index that no rule can name.
func absentLink(name string) *net.Interface { return &net.Interface{Name: name, Index: math.MaxInt32} }

// findUplink gives the link that has the node's address, or else that of the default route.
func findUplink(address netip.Addr) *net.Interface {
	var indexes []int
	addresses, _ := netlink.AddrList(nil, netlink.FAMILY_ALL) // what cannot be listed is not found
	for _, a := range addresses {
		if a.IP.Equal(address.AsSlice()) && a.LinkIndex != links.Loopback().Index {
			indexes = append(indexes, a.LinkIndex)
		}
	}
	defaults, _ := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	for _, route := range defaults {
		indexes = append(indexes, route.LinkIndex)
	}
	for _, index := range indexes {
		if found, err := net.InterfaceByIndex(index); err == nil {
			return found
		}
	}
	return absentLink("uplink")
}

func isFirewalld(c *nftables.Chain) bool { return c.Table.Name == "firewalld" }

func describe(c *nftables.Chain) string {
	return fmt.Sprintf("the nftables chain %q of the table %q", c.Name, c.Table.Name)
}

func adviseOnPods(c *nftables.Chain) string {
	if isFirewalld(c) {
		return "firewalld rejects pods' traffic; run: firewall-cmd --permanent --zone=trusted --add-interface=" + podLinks + "+ " +
			"--add-interface=" + meshLink + " && firewall-cmd --reload"
	}
	ours := fmt.Sprintf(`{ "%s*", %q }`, podLinks, meshLink)
	rules := "iifname " + ours + " accept"
	if *c.Hooknum == *nftables.ChainHookForward {
		rules += "; oifname " + ours + " accept"
	}
	return fmt.Sprintf("%s drops pods' traffic; start it with: %s", describe(c), rules)
}

func adviseOnPort(conn *nftables.Conn, c *nftables.Chain, port link.Port) string {
	name := fmt.Sprintf("%d/%s", port.Number, port.Protocol)
	closes := " closes port " + name + " to other machines; "
	if isFirewalld(c) {
		return "firewalld" + closes + "run: firewall-cmd --permanent --add-port=" + name + " && firewall-cmd --reload"
	}
	if !isIPTables(c) {
		return describe(c) + closes + fmt.Sprintf("start it with: %s dport %d accept", port.Protocol, port.Number)
	}
	if _, err := conn.ListChain(c.Table, "ufw-user-input"); err == nil {
		return "ufw" + closes + "run: ufw allow " + name
	}
	return "iptables" + closes + fmt.Sprintf("run, and save the rules: iptables -I INPUT -p %s --dport %d -j ACCEPT",
		port.Protocol, port.Number)
}
