package lifecycle

import (
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

func FuzzCountersChange(f *testing.F) {
	f.Add(`{"counters": {"players": {"capacity": 2, "truncate": true, "count": 1, "add": 1}}}`)
	f.Add(`{"counters": {"players": {"count": -9223372036854775808, "add": -1}}}`)
	f.Add(`{"lists": {"names": {"capacity": 2, "values": ["a", "b", "c"], "truncate": true, "remove": ["a"], "add": ["d"]}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		l, request := lobby(), unit.SignalRequest{Signal: unit.SetCounters}
		if json.Unmarshal([]byte(text), &request.Counters) != nil {
			return
		}
		before := l.Published
		err := l.HandleSignal(request, start)
		if faults := spec.CheckCounts(l.Published.Counts); len(faults) > 0 || err != nil && l.Published != before {
			t.Fatalf("it gives %v, and leaves %s: %v", err, summary(l), faults)
		}
		l.Published = before
		if summary(l) != summary(lobby()) {
			t.Fatalf("it has changed an earlier copy to %s", summary(l))
		}
	})
}
