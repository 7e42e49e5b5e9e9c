package ingress

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/zero/zero/schemas/link"
)

// withdrawal is a pod that has left balancing, with the count of the requests that it had been sent by then.
type withdrawal struct {
	address    netip.Addr
	unfinished *atomic.Int64
	at         time.Time
}

// withdraw counts anew, so that requests which name the unit cannot hold its stop up. The service's mutex is held.
func (u *unit) withdraw() withdrawal {
	u.retireBackends()
	left := withdrawal{u.Address, u.unfinished, time.Now()}
	u.unfinished = new(atomic.Int64)
	return left
}

// Unfinished lists, in order, the pods that have left balancing and have yet to answer what they were sent. It is never nil.
func (p *Proxy) Unfinished() []netip.Addr {
	t := p.table
	t.withdrawnMu.Lock()
	defer t.withdrawnMu.Unlock()
	t.withdrawn = slices.DeleteFunc(t.withdrawn, func(w withdrawal) bool {
		return w.unfinished.Load() == 0 || time.Since(w.at) > link.MaxFinish
	})
	addresses := []netip.Addr{}
	for _, w := range t.withdrawn {
		addresses = append(addresses, w.address)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

func (t *table) noteWithdrawn(withdrawn []withdrawal) {
	t.withdrawnMu.Lock()
	defer t.withdrawnMu.Unlock()
	t.withdrawn = append(t.withdrawn, withdrawn...)
}
