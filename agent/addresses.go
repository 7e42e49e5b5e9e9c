package agent

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/network/links"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// nodeAddresses are where others reach a node.
type nodeAddresses struct {
	mesh, public netip.Addr
	// control is the address of control's machine, if its name resolves.
	control  netip.Addr
	warnings []string
}

func (c Config) findAddresses(ctx context.Context, controlHost string, subnet netip.Prefix) nodeAddresses {
	own, control := host.Addresses(ctx, controlHost)
	found := nodeAddresses{mesh: cmp.Or(c.MeshAddress, own).Unmap(), public: c.PublicAddress.Unmap(), control: control}
	// Public ports are open on IPv4 alone, and not on loopback.
	switch ipv4 := host.DefaultIPv4(); {
	case found.public.Is6():
		found.warnings = []string{"public ports are open on IPv4 alone, and --public-address is IPv6; give the node's IPv4 address"}
	case found.public.IsValid():
	case found.mesh.IsLoopback():
		found.public = podnet.Gateway(subnet)
	case found.mesh.Is4():
		found.public = found.mesh
	case ipv4.IsValid():
		found.public = ipv4
	default:
		found.public, found.warnings = podnet.Gateway(subnet), []string{host.NoIPv4}
	}
	return found
}

// reservedPorts are those that no public port may take, since whoever lost them could not undo that.
func (c Config) reservedPorts(ctx context.Context, addresses nodeAddresses, controlPort string) (reserved []link.Port) {
	var numbers []uint16
	if c.ControlPort != 0 {
		numbers = append(numbers, c.ControlPort)
	}
	// Behind NAT, control's address is not that of its machine. There it shows by listening.
	isHere := addresses.control.IsLoopback() || addresses.control == addresses.mesh || isOwn(addresses.control)
	if port, err := strconv.ParseUint(controlPort, 10, 16); err == nil && (isHere || listensOnLoopback(ctx, controlPort)) {
		numbers = append(numbers, uint16(port))
	}
	for _, number := range numbers {
		reserved = append(reserved, link.Port{Protocol: spec.TCP, Number: number})
	}
	return append(reserved, link.ReservedPorts()...)
}

func isOwn(address netip.Addr) bool {
	own, _ := links.OwnAddresses() // a machine that cannot list them fails later
	return own[address]
}

func listensOnLoopback(ctx context.Context, port string) bool {
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp4", net.JoinHostPort("127.0.0.1", port))
	if err == nil {
		conn.Close()
	}
	return err == nil
}
