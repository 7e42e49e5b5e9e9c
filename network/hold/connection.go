package hold

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/sockets"
)

// Limits bound a holder. A connection past one of them is reset.
type Limits struct {
	// Wait is how long a connection is held.
	Wait time.Duration
	// Connections bounds all that are held or relayed, and ServiceConnections those of one service.
	Connections, ServiceConnections int
}

// DefaultLimits are those of docs/limits.md.
var DefaultLimits = Limits{Wait: time.Minute, Connections: 8192, ServiceConnections: 2048}

// dialTimeout is how long one unit may take before another is tried. It leaves room for a listener whose queue is full.
const dialTimeout = 5 * time.Second

// redial spaces the tries at a unit that is ready and refuses, as one without a readiness check does until it listens.
var redial = loop.Backoff{First: 2 * time.Millisecond, Max: 100 * time.Millisecond}

func (h *Holder) serve(caller *net.TCPConn) {
	dialled := sockets.OriginalDestination(caller)
	f := h.find(dialled)
	if f == nil || !h.admit(f.service) {
		return
	}
	defer h.leave(f.service)
	if unit := h.await(f.service, dialled); unit != nil {
		defer unit.Close()
		sockets.Relay(context.Background(), caller, unit, unit)
	}
}

func (h *Holder) admit(service string) bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.total >= h.limits.Connections || h.open[service] >= h.limits.ServiceConnections {
		return false
	}
	h.total++
	h.open[service]++
	return true
}

func (h *Holder) leave(service string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.total--
	h.open[service]--
	if h.open[service] == 0 {
		delete(h.open, service)
	}
}

// await gives a connection to a unit, or nil once the time is up or the service no longer wakes.
// It reads nothing from the caller, so either end may speak first.
func (h *Holder) await(service string, dialled netip.AddrPort) *net.TCPConn {
	defer h.Waits.Add(service, "")()
	ctx, cancel := context.WithTimeout(context.Background(), h.limits.Wait)
	defer cancel()
	for failures := 0; ctx.Err() == nil; {
		f := h.find(dialled)
		if f == nil || f.service != service {
			break
		}
		var again <-chan time.Time
		if len(f.targets) > 0 {
			conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", f.targets[rand.N(len(f.targets))].String())
			if err == nil {
				return sockets.ResetOnClose(conn)
			}
			failures++
			again = time.After(redial.After(failures))
		}
		select {
		case <-f.current.Done():
		case <-again:
		case <-ctx.Done():
		}
	}
	return nil
}
