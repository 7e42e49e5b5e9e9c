package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

var (
	podAddress, site = netip.MustParseAddr("10.64.0.2"), netip.MustParseAddr("203.0.113.1")
	everyName        = []link.EgressHost{{Host: "*.example.test"}}
)

// firewall is that of one pod.
type firewall struct {
	open    map[Opening]bool
	changes int
	fails   error
}

func newTracker(hosts []link.EgressHost) (*Tracker, *firewall) {
	f := new(firewall)
	tracker := NewTracker(func(_ netip.Addr, openings map[Opening]bool) error {
		f.open, f.changes = openings, f.changes+1
		return f.fails
	})
	tracker.SetPod(podAddress, "pod", hosts)
	return tracker, f
}

func TestAnAddressClosesUnlessItIsLookedUpAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker, f := newTracker(everyName)
		lookUp := func() { must.Do(t, tracker.Open(podAddress, "pod", "a.example.test", []netip.Addr{site})) }
		lookUp()
		time.Sleep(OpenFor - time.Second)
		lookUp()
		if f.changes != 1 {
			t.Errorf("the same answer has changed the firewall %d times", f.changes)
		}
		time.Sleep(OpenFor - time.Second)
		synctest.Wait()
		if !f.open[Opening{Address: site}] {
			t.Error("it has closed early")
		}

		next, after := newTracker(everyName)
		next.Restore(tracker.LookUps())
		if len(after.open) != 1 {
			t.Errorf("a tracker that takes over has %v open", after.open)
		}
		time.Sleep(3 * time.Second)
		synctest.Wait()
		if len(f.open)+len(after.open) > 0 || !KeepsFlow(everyName, tracker.LookUps()["pod"], site, link.Port{}) {
			t.Errorf("%v and %v are open, and only the flows should be left", f.open, after.open)
		}
	})
}

func TestWhatAPodOpensIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := everyName[0]
		for number := range uint16(64) {
			host.Ports = append(host.Ports, link.Port{Protocol: spec.TCP, Number: 1 + number})
		}
		tracker, f := newTracker([]link.EgressHost{host})
		var last netip.Addr
		answered := 0
		for ; answered < 2*changeBurst; answered++ {
			found := make([]netip.Addr, 3)
			for i := range found {
				found[i] = netip.AddrFrom4([4]byte{203, byte(i), byte(answered >> 8), byte(answered)})
			}
			if err := tracker.Open(podAddress, "pod", fmt.Sprint("n", answered, ".example.test"), found); errors.Is(err, ErrRefused) {
				break
			}
			last = found[0]
		}
		remembered := len(tracker.LookUps()["pod"])
		if answered != changeBurst || remembered != maxLookUps || len(f.open) != maxOpenings || !f.open[Opening{last, host.Ports[0]}] {
			t.Errorf("it answered %d, remembers %d, and has %d open, which must include the newest", answered, remembered, len(f.open))
		}
		tracker.SetPod(podAddress, "pod", nil)
	})
}

func TestAnAnswerWaitsForTheFirewall(t *testing.T) {
	tracker, f := newTracker(everyName)
	defer tracker.SetPod(podAddress, "", nil)
	f.fails = errors.New("no memory")
	for range 2 {
		if tracker.Open(podAddress, "pod", "a.example.test", []netip.Addr{site}) == nil {
			t.Error("a pod gets an address that is not open")
		}
	}
	f.fails = nil
	if err := tracker.Open(podAddress, "earlier", "a.example.test", []netip.Addr{site}); !errors.Is(err, ErrRefused) {
		t.Errorf("the late answer of an earlier pod gave %v", err)
	}
	must.Do(t, tracker.Open(podAddress, "pod", "a.example.test", []netip.Addr{site}))
}
