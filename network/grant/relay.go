// Package grant carries the TCP connections of cross-cluster grants over mutual TLS.
//
// The caller's node takes a pod's connection and dials one of the owner's gateways, which dials the
// workload's stable address. No packet crosses, so the two clusters' addresses may be the same.
package grant

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/zero/zero/internal/sockets"
	"github.com/zero/zero/schemas/link"
)

const (
	// Version is that of State's form.
	Version = 1
	// PodPort is the port of the node's own pod address to which the firewall sends pods' connections.
	PodPort = 7444

	// maxConnections bounds one grant on one node, and maxOpening the connections that have yet to show that they have one.
	maxConnections = 4096
	maxOpening     = 512
	// clockCheck bounds a wait for an expiry, since timers do not notice the clock being set.
	clockCheck = time.Second
)

// openTimeout is how long a connection may take to reach the workload.
var openTimeout = 5 * time.Second

// State is all that a node's relay does.
type State struct {
	Version int `json:"version"`
	// Own is the node's address among its pods.
	Own    netip.Addr `json:"own"`
	Served []Served   `json:"served,omitempty"`
	Called []Called   `json:"called,omitempty"`
}

// Served is a grant that this node is a gateway for.
type Served struct {
	link.GrantEnd `json:"end"`
	// Target is unset while the workload lacks the port.
	Target netip.AddrPort `json:"target,omitzero"`
}

// Called is a grant that some of this node's pods may use.
type Called struct {
	link.GrantCalled `json:"grant"`
	Pods             []netip.Addr `json:"pods"`
}

// Relay is safe for concurrent use. The zero value does nothing.
type Relay struct {
	lobby sockets.Preauth

	mutex          sync.Mutex
	served         map[string]*served
	called         map[netip.AddrPort]*called
	gateway, local net.Listener
	flows          map[*flow]bool
	counts         map[string]int
	expiry         *time.Timer
	warnedAt       time.Time
}

// flow is a connection under way. It is cut as soon as allowed, which is called with the mutex held, says no.
type flow struct {
	allowed func() bool
	cut     context.CancelFunc
}

func expired(end link.GrantEnd) bool {
	return !end.ExpiresAt.IsZero() && !time.Now().Before(end.ExpiresAt)
}

// Apply replaces the state, and cuts the connections that it no longer allows. A port is open only while a grant needs it.
func (r *Relay) Apply(state State) error {
	if state.Version != Version {
		return fmt.Errorf("this keeper relays grants of version %d, not %d; restart it", Version, state.Version)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var faults []error
	r.served, r.called = map[string]*served{}, map[netip.AddrPort]*called{}
	for _, grant := range state.Served {
		config, err := tlsConfig(grant.GrantEnd)
		faults = append(faults, err)
		if err == nil {
			r.served[grant.ID] = &served{grant, config}
		}
	}
	for _, grant := range state.Called {
		config, err := tlsConfig(grant.GrantEnd)
		faults = append(faults, err)
		if err == nil {
			r.called[grant.Address] = &called{Called: grant, config: config}
		}
	}
	r.enforce()
	return errors.Join(append(faults,
		listen(&r.gateway, len(r.served) > 0, fmt.Sprint(":", link.GrantPort), r.serve),
		listen(&r.local, len(r.called) > 0, netip.AddrPortFrom(state.Own, PodPort).String(), r.call))...)
}

// HasConnections reports whether the relay carries any.
func (r *Relay) HasConnections() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return len(r.flows) > 0
}

// enforce cuts what is no longer allowed, and comes back when a grant may have expired.
func (r *Relay) enforce() {
	var waits []time.Duration
	note := func(end link.GrantEnd) {
		if !end.ExpiresAt.IsZero() && !expired(end) {
			waits = append(waits, min(time.Until(end.ExpiresAt), clockCheck))
		}
	}
	for _, grant := range r.served {
		note(grant.GrantEnd)
	}
	for _, grant := range r.called {
		note(grant.GrantEnd)
	}
	// This comes second, so that a grant that expires meanwhile is either cut or waited for.
	for f := range r.flows {
		if !f.allowed() {
			f.cut()
		}
	}
	if r.expiry != nil {
		r.expiry.Stop()
	}
	if len(waits) > 0 {
		r.expiry = time.AfterFunc(slices.Min(waits), func() {
			r.mutex.Lock()
			defer r.mutex.Unlock()
			r.enforce()
		})
	}
}

// admit counts a connection in. Its context ends when it must be cut, and done counts it out.
func (r *Relay) admit(name string, allowed func() bool) (_ context.Context, done func(), _ error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	switch {
	case !allowed():
		return nil, nil, errors.New("the grant has expired or was revoked, or is not this caller's")
	case r.counts[name] >= maxConnections:
		return nil, nil, fmt.Errorf("%d connections are open, which is the limit", maxConnections)
	case r.flows == nil:
		r.flows, r.counts = map[*flow]bool{}, map[string]int{}
	}
	ctx, cut := context.WithCancel(context.Background())
	f := &flow{allowed, cut}
	r.flows[f] = true
	r.counts[name]++
	return ctx, sync.OnceFunc(func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		delete(r.flows, f)
		r.counts[name]--
		if r.counts[name] == 0 {
			delete(r.counts, name)
		}
	}), nil
}

// warn logs once a second at most, since other machines and pods decide how often there is cause.
func (r *Relay) warn(message string, args ...any) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if time.Since(r.warnedAt) >= time.Second {
		r.warnedAt = time.Now()
		slog.Warn(message, args...)
	}
}

// listen opens or closes a port.
func listen(current *net.Listener, wanted bool, address string, handle func(*net.TCPConn)) error {
	if wanted == (*current != nil) {
		return nil
	}
	if !wanted {
		defer func() { *current = nil }()
		return (*current).Close()
	}
	listener, err := sockets.ListenFreely(address)
	if err != nil {
		return fmt.Errorf("grants need a port that is taken: %w; free it", err)
	}
	*current = listener
	go sockets.Accept(listener, handle)
	return nil
}
