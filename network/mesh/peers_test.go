package mesh

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/zero/zero/network/links"
	"github.com/zero/zero/schemas/link"
)

func TestALearnedEndpointStaysWhileItWorks(t *testing.T) {
	wanted := link.Peer{Endpoint: netip.MustParseAddrPort("192.168.0.2:1"), Subnet: netip.MustParsePrefix("10.64.4.0/22")}
	start := time.Unix(1e9, 0)
	has := wgtypes.Peer{
		Endpoint: net.UDPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.2:4000")), AllowedIPs: []net.IPNet{*links.IPNet(wanted.Subnet)},
		PersistentKeepaliveInterval: keepalive,
	}
	state := peerState{since: start}
	for _, step := range []struct {
		now, handshake      time.Duration
		moved               bool
		resets, unreachable bool
	}{
		{now: 0}, {now: 3 * time.Minute},
		{now: 6 * time.Minute, handshake: -time.Hour}, // the wall clock was set back
		{now: 9 * time.Minute, handshake: -time.Hour},
		{now: 10 * time.Minute, handshake: -time.Hour, resets: true, unreachable: true},
		{now: 11 * time.Minute, handshake: time.Minute},
		{now: 12 * time.Minute, handshake: time.Minute, moved: true, resets: true},
	} {
		has.LastHandshakeTime = start.Add(step.handshake)
		if step.moved {
			wanted.Endpoint = netip.MustParseAddrPort("192.0.2.3:1")
		}
		change, needed := state.update(wgtypes.Key{}, wanted, has, start.Add(step.now))
		if needed != step.resets || (change.Endpoint != nil) != step.resets || state.unreachable != step.unreachable {
			t.Errorf("%+v: the change is %+v, and the state %+v", step, change, state)
		}
	}
}
