package main

import (
	"syscall"

	"github.com/zero/zero/schemas/api"
)

// takeover times from a fault of the active control process until a caller has an allocation again, which needs the node to have followed.
func takeover(t *trial) {
	c, z := t.startStore(1, true)
	c.AddStandby()
	allocate := z.prepareAllocations()
	for range t.rounds {
		for row, signal := range map[string]syscall.Signal{"takeover-death": syscall.SIGKILL, "takeover-hang": syscall.SIGSTOP} {
			active, _ := c.WaitControls(0, 1)
			t.rest()
			t.must(allocate(0))
			t.record(row, milliseconds(func() {
				active.Signal(signal)
				err := allocate(0)
				for api.Is(err, api.Unavailable) {
					err = allocate(0)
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
	var allocators []func(int) error
	for _, postgreSQL := range []bool{false, true} {
		_, z := t.startStore(1, postgreSQL)
		allocators = append(allocators, z.prepareAllocations())
		t.burstRate(allocators[len(allocators)-1], 5) // opens the connections
	}
	for range t.rounds {
		var rates []float64
		for _, allocate := range allocators {
			t.rest()
			rates = append(rates, t.burstRate(allocate, t.Claims/t.Pool))
		}
		t.record("allocate-postgresql", rates[1])
		t.record("allocate-stores", rates[1]/rates[0])
	}
}
