package main

import (
	"syscall"

	"github.com/zero/zero/schemas/api"
)

// takeover times from a fault of the active control process until a caller has an allocation again, which needs the node to have followed.
func takeover(t *trial) {
	c, z := t.startStore(1, true)
	c.AddStandby()
	claim := z.prepareClaims()
	for range t.rounds {
		for row, signal := range map[string]syscall.Signal{"takeover-death": syscall.SIGKILL, "takeover-hang": syscall.SIGSTOP} {
			active, _ := c.WaitControls(0, 1)
			t.rest()
			t.must(claim(0))
			t.record(row, milliseconds(func() {
				active.Signal(signal)
				err := claim(0)
				for api.Is(err, api.Unavailable) {
					err = claim(0)
				}
				t.must(err)
			}))
			if signal == syscall.SIGKILL {
				active.Start()
			} else {
				active.Signal(syscall.SIGCONT)
			}
		}
	}
}

// stores allocates in turn from two clusters that differ in their store alone.
func stores(t *trial) {
	var claims []func(int) error
	for _, postgreSQL := range []bool{false, true} {
		_, z := t.startStore(1, postgreSQL)
		claims = append(claims, z.prepareClaims())
		t.burstRate(claims[len(claims)-1], 5) // opens the connections
	}
	for range t.rounds {
		var rates []float64
		for _, claim := range claims {
			t.rest()
			rates = append(rates, t.burstRate(claim, t.Claims/t.Pool))
		}
		t.record("allocate-postgresql", rates[1])
		t.record("allocate-stores", rates[1]/rates[0])
	}
}
