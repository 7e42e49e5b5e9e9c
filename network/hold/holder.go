// Package hold takes the TCP connections of services that have no unit yet, and relays each to the first unit that takes it.
// The firewall sends it only those, so later connections go through the kernel alone.
package hold

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/zero/zero/internal/sockets"
)

const (
	// Version is that of State's form.
	Version = 1
	// Port is the port of the node's own pod address to which the firewall sends the connections.
	Port = 7446
	// MaxTargets is how many of a frontend's units the holder needs to know.
	MaxTargets = 16
)

// State is what a holder serves, or a change to it.
type State struct {
	Version int `json:"version"`
	// Snapshot means that whatever this value lacks is gone.
	Snapshot bool `json:"snapshot,omitzero"`
	// Own is the node's address among its pods.
	Own netip.Addr `json:"own"`
	// Services are those that wake, by workload id. An entry replaces the one of the same key, and null removes it.
	Services map[string]*Service `json:"services,omitempty"`
}

// Service is a workload whose callers wait.
type Service struct {
	Frontends []Frontend `json:"frontends"`
}

// Frontend is a balanced TCP port. With no address, it is public.
type Frontend struct {
	Address netip.Addr       `json:"address,omitzero"`
	Port    uint16           `json:"port"`
	Targets []netip.AddrPort `json:"targets,omitempty"`
}

func (f Frontend) key() netip.AddrPort { return netip.AddrPortFrom(f.Address, f.Port) }

// Holder is safe for concurrent use. It listens only while it has a service.
type Holder struct {
	limits Limits
	// Waits counts the connections that wait, and whatever else its owner adds.
	Waits Waits

	mutex     sync.Mutex
	listener  net.Listener
	services  map[string]*Service
	frontends map[netip.AddrPort]*frontend
	// open counts the connections, held or relayed, by service.
	open  map[string]int
	total int
}

// frontend never changes. Its context ends when it is replaced or removed.
type frontend struct {
	service string
	targets []netip.AddrPort
	current context.Context
	replace context.CancelFunc
}

// New makes a holder with no services.
func New(limits Limits) *Holder {
	return &Holder{limits: limits, services: map[string]*Service{}, frontends: map[netip.AddrPort]*frontend{}, open: map[string]int{}}
}

// Apply takes a change. The held connections of a service that it removes are reset, and its relayed ones go on.
func (h *Holder) Apply(change State) error {
	if change.Version != Version {
		return fmt.Errorf("this keeper holds connections by version %d, not %d; restart it", Version, change.Version)
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if change.Snapshot {
		for id := range h.services {
			h.setService(id, nil)
		}
	}
	for id, service := range change.Services {
		h.setService(id, service)
	}
	switch wanted := len(h.services) > 0; {
	case wanted && h.listener == nil:
		listener, err := sockets.ListenFreely(netip.AddrPortFrom(change.Own, Port).String())
		if err != nil {
			return fmt.Errorf("waking a service needs a port that is taken: %w; free it", err)
		}
		h.listener = listener
		go sockets.Accept(listener, h.serve)
	case !wanted && h.listener != nil:
		h.listener.Close()
		h.listener = nil
	}
	return nil
}

func (h *Holder) setService(id string, service *Service) {
	if old := h.services[id]; old != nil {
		for _, described := range old.Frontends {
			// Another service may have taken a public port over in the same change.
			if f := h.frontends[described.key()]; f != nil && f.service == id {
				f.replace()
				delete(h.frontends, described.key())
			}
		}
		delete(h.services, id)
	}
	if service == nil {
		return
	}
	h.services[id] = service
	for _, described := range service.Frontends {
		if taken := h.frontends[described.key()]; taken != nil {
			taken.replace()
		}
		current, replace := context.WithCancel(context.Background())
		h.frontends[described.key()] = &frontend{id, described.Targets, current, replace}
	}
}

// find gives nil for what no service has.
func (h *Holder) find(dialled netip.AddrPort) *frontend {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if f := h.frontends[dialled]; f != nil {
		return f
	}
	return h.frontends[Frontend{Port: dialled.Port()}.key()]
}

// HasConnections reports whether it holds or relays any.
func (h *Holder) HasConnections() bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.total > 0
}
