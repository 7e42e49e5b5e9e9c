// Package mesh joins nodes with WireGuard: the kernel's, or else wireguard-go.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/zero/zero/network/links"
	"github.com/zero/zero/schemas/link"
)

const (
	// LinkName is the WireGuard link's.
	LinkName = "zero-mesh"
	// DefaultPort is not WireGuard's usual one, which the machine's own VPN may have.
	DefaultPort = link.MeshPort
)

// Mesh is a node's end of the mesh. Each Apply reads the link and corrects what differs.
type Mesh struct {
	Key  wgtypes.Key
	Port uint16
	// Gateway is the node's own address in its subnet.
	Gateway netip.Addr
	// HandshakeAtOnce means that peers may hold sessions with this key. If the link has lost its side of them, it
	// shakes hands at once, since a peer would take 15 seconds to notice. A node that is new to its peers
	// must not: one that has yet to hear of it would drop the handshake, and the next is 5 seconds later.
	HandshakeAtOnce bool
	// StartUserspace has a lasting process call Userspace.Start. It is used only if the kernel has no WireGuard.
	StartUserspace func(context.Context) error

	// peers is by public key.
	peers map[string]*peerState
}

// LoadKey reads a node's private key, and makes one the first time.
func LoadKey(path string) (wgtypes.Key, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return newKey(path)
	}
	if err != nil {
		return wgtypes.Key{}, err
	}
	key, err := wgtypes.ParseKey(strings.TrimSpace(string(text)))
	if err != nil {
		return key, fmt.Errorf("%s holds no WireGuard key; delete it to make a new one: %w", path, err)
	}
	return key, nil
}

func newKey(path string) (wgtypes.Key, error) {
	key, err := wgtypes.GeneratePrivateKey()
	if err != nil {
		return key, err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return key, err
	}
	_, err = fmt.Fprintln(file, key)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return key, err
	}
	return key, os.Rename(file.Name(), path)
}

// CheckPeer says why a peer cannot be used.
func CheckPeer(peer link.Peer) error {
	if _, err := wgtypes.ParseKey(peer.PublicKey); err != nil {
		return err
	}
	if !peer.Endpoint.IsValid() || !peer.Subnet.Addr().Is4() || peer.Subnet != peer.Subnet.Masked() {
		return fmt.Errorf("it needs an endpoint and an IPv4 subnet, and has %s and %s", peer.Endpoint, peer.Subnet)
	}
	return nil
}

// Apply makes these the node's peers, and leaves the sessions of those that stay. With none, there is no link.
// Call it again after NextCheck, even if nothing has changed.
func (m *Mesh) Apply(ctx context.Context, peers []link.Peer) error {
	if len(peers) == 0 {
		m.peers = nil
		return Remove()
	}
	device, err := m.ensureLink(ctx)
	if err != nil {
		return fmt.Errorf("adding the WireGuard link %s: %w", LinkName, err)
	}
	if err := m.configure(peers); err != nil {
		return fmt.Errorf("configuring WireGuard on UDP port %d: %w", m.Port, err)
	}
	if err := errors.Join(netlink.LinkSetMTU(device, MTU(peers...)), netlink.LinkSetUp(device)); err != nil {
		return fmt.Errorf("starting WireGuard on UDP port %d: %w", m.Port, err)
	}
	return m.route(device, peers)
}

func (m *Mesh) ensureLink(ctx context.Context) (netlink.Link, error) {
	if device, err := netlink.LinkByName(LinkName); err == nil {
		return device, nil
	}
	attributes := netlink.NewLinkAttrs()
	attributes.Name = LinkName
	err := netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: attributes})
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = m.StartUserspace(ctx)
	}
	if err != nil {
		return nil, err
	}
	return netlink.LinkByName(LinkName)
}

func (m *Mesh) configure(peers []link.Peer) error {
	client, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer client.Close()
	device, err := client.Device(LinkName)
	if err != nil {
		return err
	}
	var config wgtypes.Config
	if device.PublicKey != m.Key.PublicKey() {
		config.PrivateKey = &m.Key
	}
	if device.ListenPort != int(m.Port) {
		config.ListenPort = new(int(m.Port))
	}
	extra := map[wgtypes.Key]wgtypes.Peer{}
	for _, peer := range device.Peers {
		extra[peer.PublicKey] = peer
	}
	states, now := map[string]*peerState{}, time.Now()
	for _, peer := range peers {
		key, err := wgtypes.ParseKey(peer.PublicKey)
		if err != nil {
			return err
		}
		has, exists := extra[key]
		delete(extra, key)
		state := m.peers[peer.PublicKey]
		if state == nil || !exists {
			state = &peerState{since: now, keepaliveAt: now.Add(m.keepaliveDelay(key, len(device.Peers) == 0))}
		}
		next := *state
		if change, needed := next.update(key, peer, has, now); needed {
			config.Peers = append(config.Peers, change)
		}
		states[peer.PublicKey] = &next
	}
	for key := range extra {
		config.Peers = append(config.Peers, wgtypes.PeerConfig{PublicKey: key, Remove: true})
	}
	if err := client.ConfigureDevice(LinkName, config); err != nil {
		return err
	}
	m.peers = states
	return nil
}

func (m *Mesh) route(device netlink.Link, peers []link.Peer) error {
	routes, err := netlink.RouteList(device, netlink.FAMILY_V4)
	if err != nil {
		return err
	}
	extra := map[string]netlink.Route{}
	for _, route := range routes {
		extra[route.Dst.String()] = route
	}
	for _, peer := range peers {
		if _, ok := extra[peer.Subnet.String()]; !ok {
			err = errors.Join(err, netlink.RouteReplace(&netlink.Route{
				LinkIndex: device.Attrs().Index, Dst: links.IPNet(peer.Subnet), Src: m.Gateway.AsSlice(), Scope: netlink.SCOPE_LINK,
			}))
		}
		delete(extra, peer.Subnet.String())
	}
	for _, route := range extra {
		err = errors.Join(err, netlink.RouteDel(&route))
	}
	return err
}

// Remove deletes the link, if there is one. That ends wireguard-go too.
func Remove() error { return links.Remove(LinkName) }

// MTU is the largest packet that reaches all these peers in one piece. With none, it goes by the default route.
func MTU(peers ...link.Peer) int {
	const overhead, ethernet = 80, 1500 // WireGuard's, over IPv6
	var routes []netlink.Route
	for _, peer := range peers {
		found, _ := netlink.RouteGet(peer.Endpoint.Addr().AsSlice()) // a peer with no route limits nothing
		routes = append(routes, found...)
	}
	if len(routes) == 0 {
		routes, _ = netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	}
	var limits []int
	indexes := map[int]bool{}
	for _, route := range routes {
		if route.MTU > 0 {
			limits = append(limits, route.MTU)
		}
		indexes[route.LinkIndex] = true
	}
	for index := range indexes {
		if device, err := netlink.LinkByIndex(index); err == nil {
			limits = append(limits, min(device.Attrs().MTU, 1<<16-1))
		}
	}
	if len(limits) == 0 {
		return ethernet - overhead
	}
	return slices.Min(limits) - overhead
}
