// Package ingress is the HTTP proxy that every node runs: it routes by host and path, ends TLS and picks a unit for each request.
// It keeps nothing on disk, and knows nothing of the agent or of control.
package ingress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zero/zero/internal/loop"
)

// Limits keep slow and greedy clients from harming others.
type Limits struct {
	// Header bounds the TLS handshake, and the time that a request's header may take. HeaderBytes bounds its size.
	Header      time.Duration
	HeaderBytes int
	// Stall bounds a pause in a request's body, and in a client's taking of an answer. A whole transfer may take any time.
	Stall time.Duration
	// Idle is how long a connection with no request is kept.
	Idle time.Duration
	// Hold is how long a request waits for a unit of a service that holds requests.
	Hold time.Duration
	// Connections bounds all clients', and ClientConnections those of one IPv4 address or IPv6 /64 that is no trusted proxy.
	Connections, ClientConnections int
	// ServiceRequests bounds one service's open requests, WebSockets and held ones among them.
	ServiceRequests int
}

// DefaultLimits are those of docs/limits.md.
var DefaultLimits = Limits{
	Header: 10 * time.Second, HeaderBytes: 64 << 10, Stall: time.Minute, Idle: 2 * time.Minute, Hold: time.Minute,
	Connections: 65536, ClientConnections: 4096, ServiceRequests: 16384,
}

// Config is what a proxy keeps for its life.
type Config struct {
	Limits Limits
	// TrustedProxies are the clients whose forwarding headers are believed.
	TrustedProxies []netip.Prefix
	// Log gets each request of the routes that have an access log, as it ends. It must not block.
	Log func(workloadID string, request Access)
}

// Proxy serves the routes that it is given. It is safe for concurrent use.
type Proxy struct {
	config      Config
	table       *table
	connections *connections
	server      *http.Server
	// holding has a wake-up when a request is held, and requested when one comes for a watched service.
	holding, requested chan struct{}
	draining           atomic.Bool
}

// New makes a proxy with no routes.
func New(config Config) *Proxy {
	p := &Proxy{config: config, table: newTable(), holding: make(chan struct{}, 1), requested: make(chan struct{}, 1)}
	p.connections = newConnections(config.Limits, p.trusts)
	quiet := log.New(io.Discard, "", 0) // anyone could fill a log with failed handshakes
	p.server = &http.Server{
		Handler: http.HandlerFunc(p.serve), ConnState: p.connections.noteState, ErrorLog: quiet, Protocols: new(http.Protocols),
		ReadHeaderTimeout: config.Limits.Header, IdleTimeout: config.Limits.Idle, MaxHeaderBytes: config.Limits.HeaderBytes,
	}
	p.server.Protocols.SetHTTP1(true)
	p.server.Protocols.SetHTTP2(true)
	p.server.Protocols.SetUnencryptedHTTP2(true)
	return p
}

// Apply puts a change in force. Before a unit that it takes out of balancing is stopped, wait for it to leave Unfinished.
func (p *Proxy) Apply(change Change) error {
	withdrawn, err := p.table.apply(change)
	if len(change.Services) > 0 {
		loop.Wake(p.requested) // one that is watched from now on may have requests open already
	}
	p.table.noteWithdrawn(withdrawn)
	return err
}

// Serve answers plain HTTP until the listener is closed. The connections that it took go on.
func (p *Proxy) Serve(listener *net.TCPListener) error {
	return p.accept(p.connections.limit(listener))
}

// ServeTLS is Serve for HTTPS.
func (p *Proxy) ServeTLS(listener *net.TCPListener) error {
	return p.accept(tls.NewListener(p.connections.limit(listener),
		&tls.Config{GetCertificate: p.handleHello, NextProtos: []string{"h2", "http/1.1", "http/1.0"}}))
}

func (p *Proxy) accept(listener net.Listener) error {
	err := p.server.Serve(listener)
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// Drain has each connection end after its next answer, and returns once none is left or the context has ended. Close the listeners first.
// It closes no idle connection early, since a request may be on its way, so the proxy needs its changes for Limits.Idle more.
func (p *Proxy) Drain(ctx context.Context) {
	p.draining.Store(true)
	for p.connections.count() > 0 && loop.Sleep(ctx, 50*time.Millisecond) {
	}
}

// Finish is Drain for a proxy with no successor, and waits only for the connections that have a request.
func (p *Proxy) Finish(ctx context.Context) {
	p.draining.Store(true)
	for p.connections.anyBusy() && loop.Sleep(ctx, 50*time.Millisecond) {
	}
}

// trusts leaves out the cluster itself, whose pods could otherwise pass as proxies.
func (p *Proxy) trusts(address netip.Addr) bool {
	return slices.ContainsFunc(p.config.TrustedProxies, func(trusted netip.Prefix) bool { return trusted.Contains(address) }) &&
		!p.table.cluster.Load().has(address)
}

const copyBufferBytes = 32 << 10

var copyBuffers buffers

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if kept, ok := b.pool.Get().(*[copyBufferBytes]byte); ok {
		return kept[:]
	}
	return make([]byte, copyBufferBytes)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[copyBufferBytes]byte)(buffer)) }
