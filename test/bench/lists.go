package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	contract "github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// listing gives two workloads one pod each, and stopped units for the rest.
func listing(t *trial) {
	z := t.side.(*zeroSide)
	sizes := map[string]int{"few": t.Stored / 10, "many": t.Stored}
	for name, units := range sizes {
		z.startActor(name)
		t.parallel(t.Pool, 1, units, func(i int) error {
			_, err := client.Call(t.ctx, z.zero.Client, api.CreateUnit, lab.At(name), api.NewUnit{Key: fmt.Sprint("u", i), Stopped: true})
			return err
		})
	}
	list := func(name string) float64 {
		var table counter
		took := z.timeOutput(&table, "units", name)
		t.expect("units listed", table.lines-1, sizes[name])
		return took
	}
	forwarded := z.forward("many")
	for range 5 * t.rounds {
		t.recordGrowth("units", "units-growth", list("few"), list("many"))
		t.record("forward-among", t.downloadBytes(forwarded, 1))
	}
}

const (
	replayedWorkloads = 10
	eventsPerReport   = 100
)

// replay has a simulated node tell a real control that its pods turn busy and idle, which is the quickest way to many events.
func replay(t *trial) {
	c, z := t.startCluster(0)
	node := &simulated{t: t, snapshots: new(atomic.Int64), pods: map[string]link.PodStatus{}}
	var conn *websocket.Conn
	send := func(report link.Report) error {
		message, err := json.Marshal(report)
		if err != nil {
			return err
		}
		return conn.Write(t.ctx, websocket.MessageText, message)
	}
	t.joinSimulated(c, 1, func(_ int, control *client.Client) (err error) {
		conn, err = control.Dial(t.ctx, link.SessionPath)
		if err != nil {
			return err
		}
		return send(firstReport(0))
	})
	defer conn.CloseNow() //nolint:errcheck // the experiment is over
	names := make([]string, replayedWorkloads)
	for i := range names {
		names[i] = fmt.Sprint("busy-", i)
		t.must(z.planAndApply(helloSpec(names[i], 1, helloPort)))
	}
	for len(node.pods) < len(names) {
		_, message, err := conn.Read(t.ctx)
		t.must(err)
		report, err := node.answer(message)
		t.must(err)
		t.must(send(report))
	}
	go func() { // reading answers control's pings
		for err := error(nil); err == nil; {
			_, _, err = conn.Read(t.ctx)
		}
	}()

	// read prints the newest events of a workload, once it has as many as it should.
	read := func(name string, latest, count int) float64 {
		c.Eventually(func() error {
			if have := lab.Call(c.Zero, api.ListUnits, lab.At(name), api.None{}).Sequence; have != latest {
				return fmt.Errorf("%s has %d events, and not %d", name, have, latest)
			}
			return nil
		})
		var printed counter
		took := z.timeOutput(&printed, "events", name, "--json", "--after", strconv.Itoa(latest-count))
		t.expect("events printed", printed.lines, count)
		return took
	}
	told := 0
	// rate fills each log up to a number of events, after that of its unit's creation, and reads them all.
	rate := func(each int) (rates []float64) {
		for ; told < each; told += eventsPerReport {
			t.must(send(link.Report{Pods: flapping(slices.Collect(maps.Values(node.pods)), told)}))
		}
		for range t.rounds {
			took := 0.0
			for _, name := range names {
				took += read(name, 1+told, told)
			}
			rates = append(rates, float64(told*len(names))*1000/took)
		}
		return rates
	}
	few := median(rate(t.Stored))
	for _, many := range rate(10 * t.Stored) {
		t.record("events", many)
		t.record("events-growth", few/many)
	}

	t.must(z.planAndApply(helloSpec("single", 0, helloPort)))
	lab.Call(c.Zero, api.CreateUnit, lab.At("single"), api.NewUnit{Key: "u", Stopped: true})
	singles := t.Stored / 2
	for i := range singles {
		lab.Call(c.Zero, api.UpdateUnit, lab.At("single", "u"), api.UnitChange{UserData: jsontext.Value(strconv.Itoa(i))})
	}
	for range 3 * t.rounds {
		t.record("events-single", float64(singles)*1000/read("single", 1+singles, singles))
	}
}

// flapping gives each pod's status the events that follow a number.
func flapping(pods []link.PodStatus, after int) []link.PodStatus {
	events := make([]link.Event, eventsPerReport)
	for i := range events {
		events[i] = link.Event{Number: after + 1 + i, Type: []contract.EventType{contract.EventBusy, contract.EventIdle}[i%2],
			Time: time.Now()}
	}
	for i := range pods {
		pods[i].Lifecycle.Events = events
	}
	return pods
}
