package lifecycle

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

var start = Now{Instant: 1, Wall: time.Unix(1e9, 0)}

func lobby() *Lifecycle {
	l := new(Lifecycle)
	l.Declare(unit.Published{Counts: unit.Counts{
		Counters: map[string]unit.Counter{"players": {Count: 1, Capacity: 4}},
		Lists:    map[string]unit.List{"names": {Values: []string{"ada"}, Capacity: 3}},
	}})
	return l
}

func summary(l *Lifecycle) string {
	counts := l.View(unit.Files{}, true).Counters
	return fmt.Sprint(counts.Counters["players"], counts.Lists["names"])
}

func change(l *Lifecycle, text string) error {
	request := unit.SignalRequest{Signal: unit.SetCounters}
	must.Get(0, json.Unmarshal([]byte(text), &request.Counters))
	return l.HandleSignal(request, start)
}

func TestAChangeOfCountersHappensWholeOrIsRefusedByItsRule(t *testing.T) {
	for text, want := range map[string]string{
		`{"counters": {"players": {"add": 3}}}`:                                         "{4 4} {[ada] 3}",
		`{"counters": {"players": {"capacity": 9, "count": 8, "add": -1}}}`:             "{7 9} {[ada] 3}",
		`{"counters": {"players": {"capacity": 0, "truncate": true}}}`:                  "{0 0} {[ada] 3}",
		`{"lists": {"names": {"remove": ["ada"], "add": ["bo", "ada"]}}}`:               "{1 4} {[bo ada] 3}",
		`{"lists": {"names": {"values": []}}}`:                                          "{1 4} {[] 3}",
		`{"lists": {"names": {"values": ["x", "y"], "capacity": 1, "truncate": true}}}`: "{1 4} {[x] 1}",
		`{"counters": {"players": {"add": 4}}}`:                                         "conflict range",
		`{"counters": {"players": {"add": -2}}}`:                                        "conflict range",
		`{"counters": {"players": {"capacity": 0}}}`:                                    "conflict range",
		`{"counters": {"players": {"add": 9223372036854775807}}}`:                       "invalid value",
		`{"counters": {"players": {"capacity": -1}}}`:                                   "invalid value",
		`{"counters": {"names": {"add": 1}}}`:                                           "not_found undeclared",
		`{"counters": {"players": {"add": 1}}, "lists": {"names": {"add": ["ada"]}}}`:   "conflict duplicate",
		`{"counters": {"players": {"add": 1}}, "lists": {"names": {"remove": ["bo"]}}}`: "conflict missing",
		`{"lists": {"names": {"add": ["b", "c", "d"]}}}`:                                "conflict range",
		`{"lists": {"names": {"add": [""]}}}`:                                           "invalid value",
		`{"lists": {"names": {"capacity": 1001}}}`:                                      "invalid value",
	} {
		l := lobby()
		err := change(l, text)
		got := summary(l)
		if err != nil {
			if got != summary(lobby()) {
				t.Errorf("%s was refused, and left %s", text, got)
			}
			got = fmt.Sprint(api.AsError(err).Code, " ", api.AsError(err).Details[0].Rule)
		}
		if got != want {
			t.Errorf("%s gives %s, not %s", text, got, want)
		}
	}
}

func TestAChangeWithAnIDCountsOnceAndARestartClearsAll(t *testing.T) {
	l := lobby()
	const add = `{"id": "a", "counters": {"players": {"add": 1}}}`
	label := unit.SignalRequest{Signal: unit.SetLabels, Labels: unit.LabelsChange{Labels: map[string]*string{"map": new("dust")}}}
	must.Do(t, change(l, add), change(l, add), l.HandleSignal(label, start))
	if got := summary(l); got != "{2 4} {[ada] 3}" {
		t.Errorf("a repeated change gives %s", got)
	}
	l.RunEnded(start.Wall)
	if got := summary(l); got != summary(lobby()) || len(l.Published.Labels) > 0 {
		t.Errorf("the next run starts with %s and %v", got, l.Published.Labels)
	}
}

func TestWhatAPodPublishesIsBounded(t *testing.T) {
	many := map[string]*string{}
	for i := range unit.MaxPublishedLabels + 1 {
		many[fmt.Sprint(i)] = new("")
	}
	for _, tooMuch := range []unit.LabelsChange{
		{Labels: many}, {Annotations: many}, {Labels: map[string]*string{"a=b": new("")}},
		{Labels: map[string]*string{"a": new(strings.Repeat("x", 256))}},
		{Annotations: map[string]*string{"a": new(strings.Repeat("x", unit.MaxAnnotationBytes))}},
	} {
		var l Lifecycle
		if err := l.HandleSignal(unit.SignalRequest{Signal: unit.SetLabels, Labels: tooMuch}, start); !api.Is(err, api.Invalid) ||
			l.Published != nil {
			t.Errorf("got %v, and %d bytes are published", err, l.Published.Bytes())
		}
	}
	var long []string
	for i := range unit.MaxListCapacity {
		long = append(long, fmt.Sprintf("%0128d", i))
	}
	if change(lobby(), `{"lists": {"names": {"capacity": 1000, "values": `+string(must.Get(json.Marshal(long)))+`}}}`) == nil {
		t.Error("a list holds 128,000 bytes")
	}
}

func TestJoinsAreAnsweredOnceAndTheLastTimeToLiveReturnsTheRoom(t *testing.T) {
	l, players := lobby(), func(n int) unit.Take { return unit.Take{"players": {Count: n}} }
	desired := link.LifecycleSpec{
		Claim: &link.Claim{Allocation: unit.Allocation{ID: "a", Generation: 1}, Take: players(1), TTLSeconds: 5},
		Joins: []link.Joiner{
			{Number: 1, Generation: 1, Take: players(3)},
			{Number: 2, Generation: 7, Take: players(1)},
			{Number: 3, Generation: 1, Take: players(2), TTLSeconds: 9},
		},
	}
	for range 2 {
		l.ApplyAssignment(desired, "", true, start)
		if got := fmt.Sprint(summary(l), l.JoinsAnswered, l.JoinsRefused, len(l.Callers)); got != "{4 4} {[ada] 3}3 [1 2] 2" {
			t.Fatalf("got %s", got)
		}
	}
	must.Do(t, change(l, `{"lists": {"names": {"add": ["bo"]}}}`))
	l.Tick(desired, Now{Instant: start.after(8)})
	if l.Allocation == nil {
		t.Fatal("it lapsed before its last caller's time")
	}
	l.Tick(desired, Now{Instant: start.after(9)})
	if got := summary(l); l.Allocation != nil || got != "{1 4} {[ada bo] 3}" || l.Callers != nil {
		t.Fatalf("after the time to live it has %s and %v", got, l.Callers)
	}
}

func TestOnlyTheLatestCallersAreListed(t *testing.T) {
	for data, want := range map[string]int{"1": KeptCallers, strings.Repeat("1", api.MaxCallerDataBytes): 32} {
		var l Lifecycle
		l.Declare(unit.Published{Counts: unit.Counts{Counters: map[string]unit.Counter{"players": {Capacity: 1000}}}})
		for range 200 {
			l.admit(unit.Caller{Take: unit.Take{"players": {Count: 1}}, UserData: jsontext.Value(data)})
		}
		if len(l.Callers) != want || l.Callers[want-1].Number != 200 {
			t.Errorf("with %d bytes each, %d callers are listed", len(data), len(l.Callers))
		}
		must.Do(t, change(&l, `{"counters": {"players": {"count": 19}}}`))
		l.admit(unit.Caller{Take: unit.Take{"players": {Count: 1}}})
		if len(l.Callers) != 20 {
			t.Errorf("with 20 players, %d callers are listed", len(l.Callers))
		}
	}
}
