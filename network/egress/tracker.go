package egress

import (
	"errors"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/zero/zero/schemas/link"
)

// What one pod may use. Past the first two, its oldest look-ups make room.
const (
	maxLookUps  = 1024
	maxOpenings = 4096
	// Each answer with a new address is a change of the firewall.
	changesPerSecond = 100
	changeBurst      = 500
)

// MaxTTL bounds how long a pod may keep an answer, and OpenFor is how long its addresses stay open.
// That is longer, since many programs keep an address past its time.
const (
	MaxTTL  = time.Minute
	OpenFor = 5 * time.Minute
)

// ErrRefused means that a pod may not have an answer: it asks for new ones too fast, or has just lost the right to it.
var ErrRefused = errors.New("the look-up is refused")

// Firewall replaces what is open for the pod at an address. After an error nothing is open for any pod until a call succeeds.
type Firewall func(pod netip.Addr, openings map[Opening]bool) error

// Tracker keeps the firewall in step with the look-ups of a node's pods. It is safe for concurrent use.
type Tracker struct {
	firewall Firewall

	mutex sync.Mutex
	pods  map[netip.Addr]*pod
	// failed means that the firewall's last call did.
	failed bool
}

type pod struct {
	id    string
	hosts []link.EgressHost
	// lookUps has the newest last.
	lookUps []LookUp
	// open has the openings that the firewall was last given.
	open    map[Opening]bool
	changes *rate.Limiter
	expiry  *time.Timer
}

// NewTracker makes a tracker with no pods.
func NewTracker(firewall Firewall) *Tracker {
	return &Tracker{firewall: firewall, pods: map[netip.Addr]*pod{}}
}

// SetPod says which pod has an address, and which hosts it connects to. With no hosts it is forgotten.
// What they no longer cover is closed when this returns, even after an error.
func (t *Tracker) SetPod(address netip.Addr, id string, hosts []link.EgressHost) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	p := t.pods[address]
	if p != nil && (p.id != id || len(hosts) == 0) {
		p.lookUps = nil
		t.syncOrWarn(address, p)
		delete(t.pods, address)
		p = nil
	}
	switch {
	case len(hosts) == 0:
	case p == nil:
		t.pods[address] = &pod{id: id, hosts: hosts, changes: rate.NewLimiter(changesPerSecond, changeBurst)}
	case !reflect.DeepEqual(p.hosts, hosts):
		p.hosts = hosts
		t.syncOrWarn(address, p)
	}
}

// Open lets a pod dial the addresses that it is about to be given for a name, as far as they are public.
func (t *Tracker) Open(address netip.Addr, id, name string, found []netip.Addr) error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	p := t.pods[address]
	if p == nil || p.id != id || !Covers(p.hosts, name) {
		return ErrRefused
	}
	fresh, isNew := make([]LookUp, len(found)), t.failed
	for i, to := range found {
		fresh[i] = LookUp{name, to, time.Now().Add(OpenFor)}
		isNew = isNew || slices.ContainsFunc(fresh[i].openings(p.hosts), func(o Opening) bool { return !p.open[o] })
	}
	if isNew && !p.changes.Allow() {
		return ErrRefused
	}
	p.lookUps = slices.DeleteFunc(p.lookUps, func(l LookUp) bool { return l.Name == name && slices.Contains(found, l.Address) })
	p.lookUps = append(p.lookUps, fresh...)
	p.lookUps = slices.Delete(p.lookUps, 0, max(0, len(p.lookUps)-maxLookUps))
	if !isNew {
		return nil
	}
	return t.sync(address, p)
}

// sync gives the firewall what a pod's look-ups open now, and sets its timer for the first of them to end.
func (t *Tracker) sync(address netip.Addr, p *pod) error {
	open, now := map[Opening]bool{}, time.Now()
	var next time.Time
	for _, l := range slices.Backward(p.lookUps) {
		if !l.Until.After(now) || len(open) == maxOpenings {
			break
		}
		next = l.Until
		for _, opening := range l.openings(p.hosts) {
			if len(open) < maxOpenings {
				open[opening] = true
			}
		}
	}
	if p.expiry != nil {
		p.expiry.Stop()
	}
	if !next.IsZero() {
		// Those that end within a second share a change.
		p.expiry = time.AfterFunc(next.Sub(now)+time.Second, func() { t.expire(address, p) })
	}
	err := t.firewall(address, open)
	p.open, t.failed = open, err != nil
	return err
}

func (t *Tracker) syncOrWarn(address netip.Addr, p *pod) {
	if err := t.sync(address, p); err != nil {
		slog.Warn("cannot change what pods reach by name, so all of it is closed until their next look-up", "error", err)
	}
}

func (t *Tracker) expire(address netip.Addr, p *pod) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.pods[address] == p {
		t.syncOrWarn(address, p)
	}
}

// LookUps gives all that is remembered, by pod id.
func (t *Tracker) LookUps() map[string][]LookUp {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	all := make(map[string][]LookUp, len(t.pods))
	for _, p := range t.pods {
		all[p.id] = slices.Clone(p.lookUps)
	}
	return all
}

// Restore takes the LookUps of an earlier tracker, for the pods that this one has been told of.
func (t *Tracker) Restore(lookUps map[string][]LookUp) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for address, p := range t.pods {
		p.lookUps = slices.Concat(lookUps[p.id], p.lookUps)
		t.syncOrWarn(address, p)
	}
}
