package grant

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/zero/zero/internal/sockets"
	"github.com/zero/zero/schemas/link"
)

const (
	protocol = "zero-grant/1"
	// connected is the byte with which a gateway says that it has reached the workload. The workload's own bytes follow.
	connected = 1
	// gatewayTimeout is how long one gateway may take before the next is tried.
	gatewayTimeout = 2 * time.Second
)

// tlsConfig makes an end that shows its certificate, and trusts only the name that the other cluster's key has signed.
func tlsConfig(end link.GrantEnd) (*tls.Config, error) {
	if len(end.Seed) != ed25519.SeedSize || len(end.PeerKey) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("the keys of the grant %s are malformed", end.ID)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, ServerName: end.ID, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{end.Certificate}, PrivateKey: ed25519.NewKeyFromSeed(end.Seed)}},
		ClientAuth:   tls.RequireAnyClientCert, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if peer := state.PeerCertificates[0]; peer.Subject.CommonName != end.PeerName ||
				!ed25519.Verify(end.PeerKey, peer.RawTBSCertificate, peer.Signature) {
				return errors.New("the other end is not the one that the grant names")
			}
			return nil
		},
	}, nil
}

type served struct {
	Served
	config *tls.Config
}

// serve takes a connection from another cluster.
func (r *Relay) serve(outer *net.TCPConn) {
	if err := r.connect(outer); err != nil {
		r.warn("refused a connection from another cluster", "from", outer.RemoteAddr(), "cause", err)
	}
}

func (r *Relay) connect(outer *net.TCPConn) error {
	opened := r.lobby.Add(outer, maxOpening)
	defer opened()
	var grant *served
	inner := tls.Server(outer, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		grant = r.served[hello.ServerName]
		if grant == nil {
			return nil, errors.New("it names no grant that this node serves")
		}
		return grant.config, nil
	}})
	deadline := time.Now().Add(openTimeout)
	if err := outer.SetDeadline(deadline); err != nil {
		return err
	}
	if err := inner.Handshake(); err != nil {
		return err
	}
	opened()
	ctx, done, err := r.admit("served "+grant.ID, func() bool { return r.served[grant.ID] != nil && !expired(grant.GrantEnd) })
	if err != nil {
		return err
	}
	defer done()
	if !grant.Target.IsValid() {
		return errors.New("the workload no longer has the grant's port")
	}
	conn, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, "tcp", grant.Target.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := inner.Write([]byte{connected}); err != nil {
		return err
	}
	if err := outer.SetDeadline(time.Time{}); err != nil {
		return err
	}
	sockets.Relay(ctx, sockets.ResetOnClose(conn), outer, inner)
	return nil
}

type called struct {
	Called
	config *tls.Config
	// lastGateway is one more than the index of the gateway that last answered.
	lastGateway atomic.Int32
}

// call takes a connection from a pod.
func (r *Relay) call(plain *net.TCPConn) {
	from, dialled := sockets.IP(plain.RemoteAddr()), sockets.OriginalDestination(plain)
	r.mutex.Lock()
	grant := r.called[dialled]
	r.mutex.Unlock()
	if grant == nil {
		return
	}
	ctx, done, err := r.admit("called "+grant.ID, func() bool {
		now := r.called[dialled]
		return now != nil && now.ID == grant.ID && slices.Contains(now.Pods, from) && !expired(now.GrantEnd)
	})
	if err == nil {
		defer done()
		err = grant.relayToGateway(ctx, plain)
	}
	if err != nil {
		r.warn("a pod's connection through a grant has failed", "grant", grant.Name, "cause", err)
	}
}

// relayToGateway tries each gateway in turn. Nothing of the pod's is sent until one has reached the workload.
func (c *called) relayToGateway(ctx context.Context, plain *net.TCPConn) (err error) {
	first := cmp.Or(int(c.lastGateway.Load()), rand.N(1<<16))
	for step := range c.Gateways {
		i := (first + len(c.Gateways) - 1 + step) % len(c.Gateways)
		inner, failure := c.open(ctx, c.Gateways[i])
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", c.Gateways[i], failure))
			continue
		}
		c.lastGateway.Store(int32(i + 1))
		outer := inner.NetConn().(*net.TCPConn)
		sockets.Relay(ctx, plain, outer, inner)
		outer.Close()
		return nil
	}
	return fmt.Errorf("%w; its owner may have revoked it, or has no unit ready", err)
}

func (c *called) open(ctx context.Context, gateway string) (_ *tls.Conn, err error) {
	conn, err := (&net.Dialer{Timeout: gatewayTimeout}).DialContext(ctx, "tcp", gateway)
	if err != nil {
		return nil, err
	}
	inner, answer := tls.Client(sockets.ResetOnClose(conn), c.config), make([]byte, 1)
	err = conn.SetDeadline(time.Now().Add(openTimeout))
	if err == nil {
		_, err = io.ReadFull(inner, answer)
	}
	if err == nil && answer[0] != connected {
		err = errors.New("it speaks another protocol")
	}
	if err == nil {
		err = conn.SetDeadline(time.Time{})
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return inner, nil
}
