package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/network/links"
	"github.com/zero/zero/network/mesh"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Network is what the node is to take of the machine's network.
type Network struct {
	// Ranges are set if the machine is to start a cluster.
	Ranges *link.Ranges
	// Listen gives, by flag, the TCP addresses that must be free.
	Listen    map[string]string
	PortRange api.PortRange
}

func (f *Findings) examineNetwork(plans Network) {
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
	f.add("forwarding", "can be turned on, and no other firewall drops it", checkForwarding())
	if ranges := plans.Ranges; ranges != nil {
		f.add("subnets", fmt.Sprintf("%s and %s are free", ranges.Pods, ranges.Services), nft.CheckRanges(*ranges, ranges.Pods))
	}
	f.add("ports", "no other program has Zero's", checkPorts(plans))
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
	if err := cmp.Or(netlink.LinkSetUp(links.Loopback()), netlink.LinkAdd(veth)); err != nil {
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
	return nil
}

func checkForwarding() error {
	const setting = "/proc/sys/net/ipv4/ip_forward"
	if err := unix.Access(setting, unix.W_OK); err != nil {
		return fmt.Errorf("%s cannot be written (%w): mount /proc/sys read-write", setting, err)
	}
	// A kernel that cannot list firewalls has failed an earlier check.
	if warnings, _ := nft.Obstacles(); len(warnings) > 0 {
		return warnf("%s", strings.Join(warnings, "\n"))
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
