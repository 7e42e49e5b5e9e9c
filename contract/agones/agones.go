// Package agones serves Agones' stable and beta SDK to one pod, over gRPC and REST. It is a client of the pod's
// signal.sock and nothing more, so it needs no privilege, and all that it is told is kept by the contract.
package agones

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/schemas/spec"
)

// The variables by which Agones' SDKs find their server.
const (
	GRPCPortVariable = "AGONES_SDK_GRPC_PORT"
	HTTPPortVariable = "AGONES_SDK_HTTP_PORT"
)

// Ports are the two TCP ports of the SDK.
type Ports struct{ GRPC, HTTP int }

// DefaultPorts are those of every pod.
var DefaultPorts = Ports{GRPC: spec.AgonesGRPCPort, HTTP: spec.AgonesHTTPPort}

// Variables gives the ports as a pod's variables.
func (p Ports) Variables() map[string]string {
	return map[string]string{GRPCPortVariable: strconv.Itoa(p.GRPC), HTTPPortVariable: strconv.Itoa(p.HTTP)}
}

// Listen opens both ports on 127.0.0.1, and on ::1 where the machine has it, since localhost may be either.
func (p Ports) Listen() (listeners []*net.TCPListener, err error) {
	for _, port := range []int{p.GRPC, p.HTTP} {
		for _, ip := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} {
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip, Port: port})
			switch {
			case err == nil:
				listeners = append(listeners, listener)
			case ip.To4() == nil && (errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT)):
			default:
				for _, opened := range listeners {
					opened.Close()
				}
				return nil, err
			}
		}
	}
	return listeners, nil
}

// bridge serves one pod.
type bridge struct {
	*limits
	unit    *sdk.Unit
	table   []method
	created time.Time
	// pings holds one that has yet to reach the contract.
	pings chan struct{}
	// changing lets through one method at a time of those that read the state and then act on it.
	changing chan struct{}
	watchers watchers
}

// Serve answers on the listeners until the context ends, and closes them. Dial connects to the pod's signal.sock.
// While that fails, streams stay open, reads give the last state, and changes wait.
func Serve[Listener net.Listener](ctx context.Context, listeners []Listener, dial func(context.Context) (net.Conn, error)) {
	b := newBridge(ctx, dial)
	server := &http.Server{
		Handler: b, Protocols: new(http.Protocols), MaxHeaderBytes: maxHeaderBytes,
		HTTP2: &http.HTTP2Config{
			// It is above maxCalls, so that a call too many is refused and does not wait unseen in its client.
			MaxConcurrentStreams: maxCalls + 1,
			MaxReadFrameSize:     16 << 10, MaxReceiveBufferPerConnection: 64 << 10, MaxReceiveBufferPerStream: 64 << 10,
		},
		ErrorLog:    slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	var tasks sync.WaitGroup
	for _, listener := range listeners {
		tasks.Go(func() { _ = server.Serve(limitedListener{listener, ctx, b.limits}) }) // it ends with the context
	}
	tasks.Go(func() { b.follow(ctx) })
	tasks.Go(func() { b.forwardPings(ctx) })
	<-ctx.Done()
	server.Close()
	tasks.Wait()
}

func newBridge(ctx context.Context, dial func(context.Context) (net.Conn, error)) *bridge {
	b := &bridge{limits: newLimits(), created: time.Now(), pings: make(chan struct{}, 1), changing: make(chan struct{}, 1)}
	b.table = b.methods()
	b.unit = sdk.OpenWith(func(dialing context.Context) (net.Conn, error) {
		conn, err := dial(dialing)
		if err != nil {
			return nil, err
		}
		return &pacedConn{Conn: conn, ctx: ctx, reads: b.replies, writes: b.replies}, nil
	})
	return b
}

func (b *bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), grpcContentType) {
		b.serveGRPC(w, r)
	} else {
		b.serveREST(w, r)
	}
}
