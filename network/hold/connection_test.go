package hold

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

// What needs the firewall is tested in agent/routes.
func TestAConnectionIsHeldNoLongerThanTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, began := New(DefaultLimits), time.Now()
		h.setService("db", &Service{Frontends: []Frontend{{Port: 5432}}})
		go func() {
			if waits := h.Waits.Next(t.Context(), nil); !waits["db"].Held {
				t.Errorf("the waits are %v", waits)
			}
		}()
		if unit := h.await("db", netip.MustParseAddrPort("192.0.2.1:5432")); unit != nil || time.Since(began) != DefaultLimits.Wait {
			t.Errorf("it got %v after %v", unit, time.Since(began))
		}
		if waits, _ := h.Waits.list(); len(waits) > 0 {
			t.Errorf("afterwards the waits are %v", waits)
		}
	})
}
