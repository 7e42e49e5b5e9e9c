// Package podnet gives each pod a routed veth pair, through netlink.
package podnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/network/links"
)

const (
	// NamePrefix starts the name of the node's end of every pod's link.
	NamePrefix = "zv"
	podSide    = "eth0"
	// linkMTU is the most that a veth takes, so that a pod receives whatever packet has reached its node.
	linkMTU   = 1<<16 - 1
	upTimeout = 30 * time.Second
)

// Link is a pod's connection to its node.
type Link struct {
	Pod string
	// Namespace is the path of the pod's network namespace.
	Namespace string
	Address   netip.Addr
	Gateway   netip.Addr
	// MTU bounds the packets that the pod sends, so that they fit the mesh.
	MTU int
}

// Name is the name of the node's end of a pod's link.
func Name(pod string) string { return NamePrefix + pod[:min(len(pod), 12)] }

// Gateway is the node's own address in its subnet.
func Gateway(subnet netip.Prefix) netip.Addr { return subnet.Masked().Addr().Next() }

// adding queues new links. The kernel makes them one at a time anyway, and a sysctl's write spins while it waits.
var adding sync.Mutex

// Add makes the link, and returns once it carries packets both ways. After an error, Remove undoes whatever was done.
func Add(link Link) error {
	if err := create(link); err != nil {
		return err
	}
	return awaitUp(Name(link.Pod))
}

// awaitUp waits until the node's end can send. It gets its carrier when the pod's end comes up, and drops every packet until
// the kernel's link watch has processed that. Newer kernels do so when asked for the link, and older ones within a second.
func awaitUp(name string) error {
	for deadline := time.Now().Add(upTimeout); ; time.Sleep(time.Millisecond) {
		veth, err := netlink.LinkByName(name)
		switch {
		case err != nil:
			return err
		case veth.Attrs().OperState == netlink.OperUp:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("the veth %s is still %s after %v", name, veth.Attrs().OperState, upTimeout)
		}
	}
}

func create(link Link) error {
	adding.Lock()
	defer adding.Unlock()
	namespace, err := netns.GetFromPath(link.Namespace)
	if err != nil {
		return err
	}
	defer namespace.Close()
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.MTU, veth.NumTxQueues, veth.NumRxQueues = Name(link.Pod), linkMTU, 1, 1
	veth.PeerName, veth.PeerNamespace = podSide, netlink.NsFd(namespace)
	veth.HardwareAddr, veth.PeerHardwareAddr = hardwareAddress(link.Gateway), hardwareAddress(link.Address)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("adding the veth %s: %w", veth.Name, err)
	}
	if err := configureNodeSide(veth, link); err != nil {
		return fmt.Errorf("configuring %s: %w", veth.Name, err)
	}
	if err := configurePodSide(namespace, link); err != nil {
		return fmt.Errorf("configuring the pod's %s: %w", podSide, err)
	}
	return nil
}

func configureNodeSide(veth netlink.Link, link Link) error {
	// With IPv6 on, a pod would reach the node's services at a link-local address.
	err := os.WriteFile("/proc/sys/net/ipv6/conf/"+veth.Attrs().Name+"/disable_ipv6", []byte("1"), 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Each ARP request from a pod with NET_RAW would take an entry of the kernel's table of neighbours, which all links share.
	if err := netlink.LinkSetARPOff(veth); err != nil {
		return err
	}
	if err := netlink.AddrAdd(veth, &netlink.Addr{IPNet: single(link.Gateway)}); err != nil {
		return err
	}
	if err := netlink.LinkSetUp(veth); err != nil {
		return err
	}
	if err := netlink.NeighAdd(neighbour(veth, link.Address)); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{
		LinkIndex: veth.Attrs().Index, Dst: single(link.Address), Src: link.Gateway.AsSlice(), Scope: netlink.SCOPE_LINK,
	})
}

func configurePodSide(namespace netns.NsHandle, link Link) error {
	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	eth, err := inside.LinkByName(podSide)
	if err != nil {
		return err
	}
	return errors.Join(
		inside.LinkSetUp(links.Loopback()),
		inside.AddrAdd(eth, &netlink.Addr{IPNet: single(link.Address)}),
		inside.LinkSetUp(eth),
		inside.NeighAdd(neighbour(eth, link.Gateway)),
		inside.RouteAdd(&netlink.Route{
			LinkIndex: eth.Attrs().Index, Gw: link.Gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK), MTU: link.MTU,
		}),
	)
}

func hardwareAddress(address netip.Addr) net.HardwareAddr {
	return append([]byte{0x02, 'z'}, address.AsSlice()...)
}

// neighbour stands in for ARP, which costs a second when a request comes before
// the link is up, and whose table holds too few entries for a full node.
func neighbour(on netlink.Link, address netip.Addr) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: on.Attrs().Index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(),
		HardwareAddr: hardwareAddress(address)}
}

func single(address netip.Addr) *net.IPNet { return netlink.NewIPNet(address.AsSlice()) }

// Remove deletes a pod's link, if it has one.
func Remove(pod string) error { return links.Remove(Name(pod)) }

// Hosts is the text of a pod's /etc/hosts.
func Hosts(address netip.Addr, names ...string) string {
	return fmt.Sprintf("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n%s\t%s\n", address, strings.Join(names, " "))
}
