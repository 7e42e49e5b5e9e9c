package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/portal"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/network/links"
	"github.com/zero/zero/network/mesh"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// Network is what the node is to take of the machine's network.
type Network struct {
	// Ranges are set if the machine is to start a cluster.
	Ranges *link.Ranges
	// Control is the address on which control listens, if the machine runs it.
	Control string
	// Listen gives, by flag, the TCP addresses that must be free.
	Listen    map[string]string
	PortRange api.PortRange
	// MeshAddress is set if the admin has chosen one.
	MeshAddress netip.Addr
}

func (f *Findings) examineNetwork(ctx context.Context, plans Network) {
	f.add("nftables", "the kernel takes Zero's rules", inNewNetwork(tryFirewall))
	if inNewNetwork(func() error {
		return netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: netlink.LinkAttrs{Name: mesh.LinkName}})
	}) == nil {
		f.add("WireGuard", "the kernel's", nil)
	} else if _, err := os.Stat("/dev/net/tun"); err == nil {
		f.add("WireGuard", "in user space, which is slower than the kernel's", nil)
	} else {
		f.add("WireGuard", "", warnf("pods cannot reach other nodes without it: run modprobe wireguard, or modprobe tun"))
	}
	own, _ := host.Addresses(ctx, "127.0.0.1")
	own = cmp.Or(plans.MeshAddress, own)
	f.add("address", own.String(), checkAddress(own))
	config := nft.Config{Address: own, NodePorts: []uint16{portal.Port}, Inbound: inboundPorts(plans)}
	if plans.Ranges != nil {
		config.Subnet = plans.Ranges.Pods
	}
	obstacles := nft.FindObstacles(config)
	f.add("forwarding", "can be turned on, and no other firewall drops pods' traffic", checkForwarding(obstacles))
	f.add("firewall", "none of the machine's own closes Zero's ports", checkInbound(config.Inbound, obstacles))
	if ranges := plans.Ranges; ranges != nil {
		f.add("subnets", fmt.Sprintf("%s and %s are free", ranges.Pods, ranges.Services), checkSubnets(*ranges))
	}
	f.add("ports", "no other program has Zero's", checkPorts(plans))
}

func checkAddress(own netip.Addr) error {
	switch {
	case own.IsLoopback():
		return warnf("this machine has no default route, so no other can join or reach it; " +
			"if it is on a network, give its address there with --mesh-address")
	case own.Is6() && !host.DefaultIPv4().IsValid():
		return warnf("%s", host.NoIPv4)
	}
	return nil
}

func checkSubnets(ranges link.Ranges) error {
	if err := nft.CheckRanges(ranges, ranges.Pods); err != nil {
		return err
	}
	wider, err := nft.WiderRoutes(ranges)
	if len(wider) > 0 {
		return warnf("the cluster takes %s and %s out of this machine's route to %s; if any machine there has an address in those, "+
			"choose others with --subnet and --service-subnet", ranges.Pods, ranges.Services, wider[0])
	}
	return err
}

// inboundPorts are those at which other machines reach this one.
func inboundPorts(plans Network) []link.Port {
	ports := []link.Port{{Protocol: spec.UDP, Number: mesh.DefaultPort}}
	if address, err := net.ResolveTCPAddr("tcp", plans.Control); err == nil && address.Port != 0 && !address.IP.IsLoopback() {
		ports = append(ports, link.Port{Protocol: spec.TCP, Number: uint16(address.Port)})
	}
	return ports
}

// checkInbound only warns, since a cluster of one machine needs no port open.
func checkInbound(ports []link.Port, obstacles nft.Obstacles) error {
	var closed []string
	for _, port := range ports {
		closed = append(closed, obstacles.Ports[port]...)
	}
	if len(closed) > 0 {
		return warnf("%s", strings.Join(closed, "\n"))
	}
	return nil
}

// inNewNetwork keeps a trial off the machine's own network.
func inNewNetwork(try func() error) error {
	return fsutil.OnDisposableThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("making a network namespace: %w; check the sysctl user.max_net_namespaces", err)
		}
		return try()
	})
}

func tryFirewall() error {
	scratch, err := os.MkdirTemp("/run", "zero-doctor")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	fail := func(err error) error {
		return fmt.Errorf("%w; boot a kernel that has veth and nf_tables with NAT and connection tracking, "+
			"or reboot if it was upgraded since the last boot", err)
	}
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName = "one", "other"
	if err := errors.Join(netlink.LinkSetUp(links.Loopback()), netlink.LinkAdd(veth)); err != nil {
		return fail(err)
	}
	ranges := link.Ranges{Pods: netip.MustParsePrefix("10.0.0.0/22"), Services: netip.MustParsePrefix("10.1.0.0/22")}
	table, err := nft.Open(nft.Config{Ranges: ranges, Subnet: ranges.Pods, RunDir: scratch})
	if err != nil {
		return fail(err)
	}
	defer table.Close()
	if err := table.Apply(nft.Change{}); err != nil {
		return fail(err)
	}
	guard, err := nft.Guard()
	if err != nil {
		return fail(err)
	}
	return guard.Close()
}

func checkForwarding(obstacles nft.Obstacles) error {
	const setting = "/proc/sys/net/ipv4/ip_forward"
	if err := unix.Access(setting, unix.W_OK); err != nil {
		return fmt.Errorf("%s cannot be written (%w): mount /proc/sys read-write", setting, err)
	}
	if len(obstacles.Pods) > 0 {
		return errors.New(strings.Join(obstacles.Pods, "\n"))
	}
	if len(obstacles.Unknown) > 0 {
		return warnf("%s", strings.Join(obstacles.Unknown, "\n"))
	}
	return nil
}

func checkPorts(plans Network) (err error) {
	for flag, address := range plans.Listen {
		if listener, failure := net.Listen("tcp", address); failure != nil {
			err = errors.Join(err, fmt.Errorf("%w: stop what has that port (ss -ltnp names it), or give another %s", failure, flag))
		} else {
			listener.Close()
		}
	}
	needs := map[string]string{
		// No resolver takes this address but one that takes them all.
		"127.53.53.53:53": "pods' DNS needs port 53 of one address, and a resolver has it on all: bind that one to its own, " +
			"as with dnsmasq's bind-interfaces",
	}
	if _, absent := net.InterfaceByName(mesh.LinkName); absent != nil {
		needs[fmt.Sprint(":", mesh.DefaultPort)] = fmt.Sprintf("the mesh needs UDP port %d: stop what has it (ss -lunp names it)",
			mesh.DefaultPort)
	}
	for address, advice := range needs {
		if socket, failure := net.ListenPacket("udp4", address); failure == nil {
			socket.Close()
		} else if errors.Is(failure, unix.EADDRINUSE) {
			err = errors.Join(err, errors.New(advice))
		}
	}
	var first, last int
	outgoing, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, unread := fmt.Sscan(string(outgoing), &first, &last); err == nil && unread == nil && plans.PortRange.First <= last &&
		first <= plans.PortRange.Last {
		return warnf("outgoing connections take their ports from %d-%d, where units' ports would meet them: "+
			"give a --port-range clear of that", first, last)
	}
	return err
}
