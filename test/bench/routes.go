package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
)

func plainRoute(host string) *spec.Public {
	return &spec.Public{HTTP: &spec.PublicHTTP{Hosts: []string{host}, TLS: spec.TLS{Mode: spec.TLSNone}}}
}

// timeNewRoute gives the running pod a host name in place of any that it has, and times that from the plan to the first answer.
func (z *zeroSide) timeNewRoute(host string) float64 {
	wanted := z.spec(workload, 1, 0)
	wanted.Pod.Listens[0].Public = plainRoute(host)
	if z.t.askOnce("127.0.0.1:80", host) == nil {
		z.t.Fatalf("%s is served before it has a route", host)
	}
	return milliseconds(func() {
		z.t.must(z.planAndApply(wanted))
		for start := time.Now(); ; time.Sleep(time.Millisecond) {
			err := z.t.askOnce("127.0.0.1:80", host)
			if err == nil || time.Since(start) > lab.Timeout {
				z.t.must(err)
				return
			}
		}
	})
}

// firstRoute has the proxy start and end again.
func firstRoute(t *trial) {
	z := t.side.(*zeroSide)
	t.resize(1)
	for range 5 * t.rounds {
		time.Sleep(200 * time.Millisecond) // for the last change's clean-up
		t.record("route-none", float64(len(slices.DeleteFunc(lab.Processes(t.host), func(p lab.Process) bool { return p.InPod }))))
		t.record("route-first", z.timeNewRoute(plainHost))
		z.scale(1)
		z.zero.Eventually(func() error {
			if running := z.zero.Running(lab.Proxy); len(running) > 0 {
				return fmt.Errorf("a proxy runs with no host name: %+v", running)
			}
			return nil
		})
	}
}

// manyRoutes asks two Zeros in turn.
func manyRoutes(t *trial) {
	full := t.another()
	few, many := t.startRoutes(fewServices), full.startRoutes(t.Services)
	t.rest()
	for i := range 5 * t.rounds {
		host := fmt.Sprintf("new-%d.test", i)
		t.record("route-new", few.timeNewRoute(host))
		t.record("route-new-many", many.timeNewRoute(host))
		time.Sleep(100 * time.Millisecond)
	}
	url, both := few.zeroProxy().url(false), []*backEnd{few, many}
	for _, b := range both {
		b.load(url, warmUp)
	}
	for turn := range turnsPerRound * t.rounds {
		rates := map[*backEnd]float64{}
		for i := range both {
			b := both[(turn+i)%len(both)]
			rates[b] = b.load(url, turnLength).rate()
		}
		t.record("route-growth", rates[few]/rates[many])
	}
}

// startRoutes gives a Zero a number of routes: two of the back end, one of the usual pod, and the rest of workloads with no pods.
func (t *trial) startRoutes(routes int) *backEnd {
	b := t.startBackEnd()
	t.parallel(t.Clients, 3, routes, func(i int) error {
		idle := helloSpec(fmt.Sprint("idle-", i), 0, helloPort)
		idle.Pod.Listens[0].Public = plainRoute(idle.Name + ".test")
		return b.planAndApply(idle)
	})
	b.scale(1)
	b.zero.WaitState(workload, api.WorkloadReady)
	b.timeNewRoute("last.test") // the proxy has the earlier ones by then
	return b
}
