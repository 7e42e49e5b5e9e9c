package conformance

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/conformance/probe"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// counters reads counters.json, and holds it to its schema.
func (p *pod) counters() (file unit.CountersFile) {
	text := []byte(p.look().Files[probe.Counters])
	p.t.must(unit.Validate(major, probe.Counters, text), "holding counters.json to its schema")
	p.t.must(json.Unmarshal(text, &file), "reading counters.json")
	return file
}

func seats(t *checkRun) {
	const size, capacity, callers = 2, 4, 24
	pool := t.pool(size)
	pool.Pod.Policy.Counters = map[string]spec.Counter{"players": {Capacity: capacity}}
	pods := t.deploy(pool)
	ready(pods...)
	take := func(caller int, selectors ...api.Selector) (api.Allocation, error) {
		return client.Call(t.ctx, t.control, api.Allocate, t.at(t.name).WithHeader(api.IdempotencyHeader, fmt.Sprint(caller)),
			api.NewAllocation{Take: unit.Take{"players": {Count: 1}}, UserData: jsontext.Value(fmt.Sprint(caller)), Selectors: selectors})
	}
	seated := make([]api.Allocation, callers)
	t.together(callers, func(i int) {
		var err error
		seated[i], err = take(i)
		if api.Is(err, api.Exhausted) {
			return
		}
		t.must(err, "taking a seat")
		t.require(slices.ContainsFunc(t.podOf(seated[i].Unit).counters().Callers, func(c unit.Caller) bool {
			return c.ID == seated[i].CallerID && string(c.UserData) == fmt.Sprint(i)
		}), "caller %d was answered before counters.json of %s listed it", i, seated[i].Unit.Key)
		again, err := take(i)
		t.require(again.CallerID == seated[i].CallerID, "a repeated Idempotency-Key gave %q in place of %q (%v)",
			again.CallerID, seated[i].CallerID, err)
	})
	for _, p := range pods {
		given := len(slices.DeleteFunc(slices.Clone(seated), func(a api.Allocation) bool { return a.Unit.ID != p.ID }))
		counted := p.counters().Counters["players"].Count
		t.require(given == capacity && counted == capacity, "the unit %s has %d seats, was given %d callers, and counts %d",
			p.Key, capacity, given, counted)
	}
	t.count("requests for 8 seats", callers)

	p := pods[0]
	answer := ask(p, probe.Send, signalRequest(unit.SetCounters, `{"counters": {"players": {"add": 1}}}`))
	t.require(answer.Status == http.StatusConflict, "a count past its capacity was answered with %d", answer.Status)
	call(t, api.UpdateUnit, t.at(t.name, p.Key), api.UnitChange{Labels: api.LabelChanges{"tier": new("caller")}})
	began := time.Now()
	p.signal(unit.SetLabels, `{"labels": {"map": "dust", "tier": "pod"}}`)
	ask(p, probe.Write, probe.File{Signal: unit.SetCounters, Text: `{"id": "left", "counters": {"players": {"add": -1}}}`})
	shown := p.await("to show its label and its count", func(u api.Unit) bool {
		return u.Labels["map"] == "dust" && u.Counters["players"].Count == capacity-1
	})
	t.timed("a label and a count to the API", time.Since(began), 0)
	t.require(shown.Labels["tier"] == "caller", "a pod has overwritten a caller's label")
	last, err := take(callers, api.Selector{Labels: map[string]string{"map": "none"}},
		api.Selector{Labels: map[string]string{"map": "dust"}})
	t.require(last.Unit.ID == p.ID, "the seat that %s has freed was not given by its label: %v", p.Key, err)
}
