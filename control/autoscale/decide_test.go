package autoscale

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

var start = time.Date(2027, 3, 27, 12, 0, 0, 0, time.UTC)

func TestTheLoadDecidesAtOnceHowFarAServiceRises(t *testing.T) {
	requests, cpu := &spec.Autoscale{Max: 10, Requests: 50, IdleSeconds: 300}, &spec.Autoscale{Min: 2, Max: 10, CPU: 0.7}
	for name, test := range map[string]struct {
		situation
		units  int
		reason string
	}{
		"asleep":              {situation{settings: requests}, 0, "asleep"},
		"a late report":       {situation{settings: requests, demand: link.Demand{Active: true, Requests: 3}}, 0, "asleep"},
		"held":                {situation{settings: requests, demand: link.Demand{Held: true}}, 1, "in flight: 0.0"},
		"exactly full":        {situation{settings: requests, units: 1, demand: link.Demand{Active: true, Requests: 100}}, 2, "to have 50"},
		"just over":           {situation{settings: requests, units: 1, demand: link.Demand{Active: true, Requests: 100.1}}, 3, "100.1"},
		"beyond any max":      {situation{settings: requests, units: 1, demand: link.Demand{Requests: 1e300}}, 10, "max of 10"},
		"cpu":                 {situation{settings: cpu, units: 2, demand: link.Demand{CPU: 2.1}}, 3, "210% of one unit's limit"},
		"cpu ignores traffic": {situation{settings: cpu, units: 2, demand: link.Demand{Requests: 900}}, 2, "its min is 2"},
		"a silent node":       {situation{settings: cpu, units: 2, demand: link.Demand{CPU: 2}, unheard: "b"}, 3, "200%"},
	} {
		test.now = start
		if d := decide(test.situation); d.units != test.units || !strings.Contains(d.reason, test.reason) {
			t.Errorf("%s: %d units, since %q; want %d, since %q", name, d.units, d.reason, test.units, test.reason)
		}
	}
}

// Each step's situation lasts until the next, as a node's report does.
func TestAServiceLosesUnitsOnlyAfterEveryNodeHasLongReportedLess(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := &spec.Autoscale{Min: rapid.IntRange(0, 2).Draw(t, "min"), Max: 8, Requests: 10, IdleSeconds: 20}
		s := situation{now: start, settings: a, units: max(a.Min, 1)}
		// neededAt holds, by a number of units, until when that many may have been needed.
		neededAt, busyAt := map[int]time.Time{}, start
		for range 60 {
			elapsed := rapid.SampledFrom([]time.Duration{0, time.Second, 11 * time.Second, 35 * time.Second}).Draw(t, "elapsed")
			s.now = s.now.Add(elapsed)
			note := func() {
				for units := range a.Max + 1 {
					if s.unheard != "" || units <= s.protected || float64(10*(units-1)) < s.demand.Requests {
						neededAt[units] = s.now
					}
				}
				if s.unheard != "" || s.protected > 0 || s.unproven || s.demand.Active || s.demand.Held {
					busyAt = s.now
				}
			}
			note()
			if rapid.IntRange(0, 2).Draw(t, "change") == 0 {
				rarely := func(name string) bool { return rapid.IntRange(0, 7).Draw(t, name) == 7 }
				load := rapid.SampledFrom([]float64{0, 0, 0, 5, 25, 61, 500}).Draw(t, "load")
				s.demand, s.unproven = link.Demand{Active: load > 0, Requests: load, Held: rarely("held")}, rarely("unproven")
				s.unheard, s.protected = "", 0
				if rarely("unheard") {
					s.unheard = "b"
				}
				if rarely("protected") {
					s.protected = min(s.units, 2)
				}
			}
			note()
			d := decide(s)
			switch {
			case d.units != a.Clamp(d.units), d.units == 0 && s.demand.Held:
				t.Fatalf("%+v gave %d units", s, d.units)
			case d.units > 0 && d.units < a.Max && float64(10*d.units) < s.demand.Requests:
				t.Fatalf("%d units are too few for %+v", d.units, s.demand)
			case d.units == 0 && s.units > 0 && s.now.Sub(busyAt) < 20*time.Second+ClosingTime:
				t.Fatalf("it slept %v after it was busy", s.now.Sub(busyAt))
			case d.units > 0 && d.units < s.units && s.now.Sub(neededAt[d.units+1]) < FallAfter:
				t.Fatalf("it fell to %d only %v after it needed more", d.units, s.now.Sub(neededAt[d.units+1]))
			case d.units > a.Min && busyAt != s.now && d.review.IsZero() && (a.Sleeps() || d.units > 1):
				t.Fatalf("%+v would keep %d units for good", s, d.units)
			}
			s.units, s.timers = d.units, d.timers
		}
	})
}
