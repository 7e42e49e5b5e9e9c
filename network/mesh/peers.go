package mesh

import (
	"bytes"
	"net"
	"net/netip"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/zero/zero/network/links"
	"github.com/zero/zero/schemas/link"
)

const (
	// keepalive holds a NAT's mapping open. It also renews the handshake every two or three minutes, which shows that the link works.
	keepalive = 25 * time.Second
	// A peer is unreachable after this long with no first handshake, of which three are tried, or with no further one.
	firstHandshakeTimeout = 15 * time.Second
	handshakeTimeout      = 4 * time.Minute
	checkInterval         = 10 * time.Second
)

// peerState is what the link itself does not tell of a peer.
type peerState struct {
	// endpoint is the one that control last gave.
	endpoint netip.AddrPort
	// handshake is the last, by the wall clock. since is when that was first seen, or else when the peer was added.
	handshake, since time.Time
	// keepaliveAt is when keepalives start, and zero once they have.
	keepaliveAt time.Time
	unreachable bool
}

// keepaliveDelay gives a new peer time to hear of this node. The two ends differ, since handshakes that cross both fail.
func (m *Mesh) keepaliveDelay(peer wgtypes.Key, linkIsNew bool) time.Duration {
	own := m.Key.PublicKey()
	switch {
	case m.HandshakeAtOnce && linkIsNew:
		return 0
	case bytes.Compare(own[:], peer[:]) < 0:
		return 1500 * time.Millisecond
	}
	return 3 * time.Second
}

// update takes in what the link has of a peer, and gives the change that it needs.
func (s *peerState) update(key wgtypes.Key, wanted link.Peer, has wgtypes.Peer, now time.Time) (change wgtypes.PeerConfig, needed bool) {
	if !has.LastHandshakeTime.Equal(s.handshake) {
		s.handshake, s.since = has.LastHandshakeTime, now
	}
	timeout := handshakeTimeout
	if s.handshake.IsZero() {
		timeout = firstHandshakeTimeout
	}
	s.unreachable = now.Sub(s.since) >= timeout

	change.PublicKey = key
	if len(has.AllowedIPs) != 1 || has.AllowedIPs[0].String() != wanted.Subnet.String() {
		change.ReplaceAllowedIPs, change.AllowedIPs, needed = true, []net.IPNet{*links.IPNet(wanted.Subnet)}, true
	}
	// WireGuard learns where a peer's packets come from. Behind NAT that is the only endpoint that works, so it stays while it does.
	moved := s.endpoint.IsValid() && s.endpoint != wanted.Endpoint
	if has.Endpoint == nil || moved || s.unreachable && has.Endpoint.String() != wanted.Endpoint.String() {
		change.Endpoint, needed = net.UDPAddrFromAddrPort(wanted.Endpoint), true
	}
	s.endpoint = wanted.Endpoint
	if !now.Before(s.keepaliveAt) {
		s.keepaliveAt = time.Time{}
		if has.PersistentKeepaliveInterval != keepalive {
			change.PersistentKeepaliveInterval, needed = new(keepalive), true // the first is sent at once
		}
	}
	return change, needed
}

// NextCheck says how soon to call Apply again. With no peers, there is no need.
func (m *Mesh) NextCheck() (wait time.Duration, needed bool) {
	wait = checkInterval
	for _, s := range m.peers {
		if !s.keepaliveAt.IsZero() {
			wait = min(wait, time.Until(s.keepaliveAt))
		} else if s.handshake.IsZero() {
			wait = min(wait, checkInterval/2)
		}
	}
	return wait, len(m.peers) > 0
}

// IsUnreachable reports whether, at the last Apply, a peer's handshake was overdue.
func (m *Mesh) IsUnreachable(peer link.Peer) bool {
	s := m.peers[peer.PublicKey]
	return s != nil && s.unreachable
}
