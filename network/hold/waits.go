package hold

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/zero/zero/schemas/link"
)

// Waits counts who waits for which service or unit. It is safe for concurrent use, and the zero value is empty.
type Waits struct {
	mutex  sync.Mutex
	counts map[awaited]int
	// changed, unless nil, is closed when an entry of counts comes or goes.
	changed chan struct{}
}

type awaited struct{ service, key string }

// Add counts a caller until done. The key is that of the unit which it names, or "".
func (w *Waits) Add(service, key string) (done func()) {
	w.count(awaited{service, key}, +1)
	return func() { w.count(awaited{service, key}, -1) }
}

func (w *Waits) count(what awaited, by int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.counts == nil {
		w.counts = map[awaited]int{}
	}
	before := len(w.counts)
	w.counts[what] += by
	if w.counts[what] == 0 {
		delete(w.counts, what)
	}
	if len(w.counts) != before && w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// Next gives the waits by workload id, once they differ from those that are known or the context has ended.
func (w *Waits) Next(ctx context.Context, known map[string]link.Demand) map[string]link.Demand {
	for {
		demands, changed := w.list()
		if ctx.Err() != nil || !maps.EqualFunc(demands, known, func(a, b link.Demand) bool { return reflect.DeepEqual(a, b) }) {
			return demands
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (w *Waits) list() (map[string]link.Demand, <-chan struct{}) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	demands := map[string]link.Demand{}
	for what := range w.counts {
		d := demands[what.service]
		if what.key == "" {
			d.Held = true
		} else {
			d.HeldUnits = append(d.HeldUnits, what.key)
		}
		demands[what.service] = d
	}
	for _, d := range demands {
		slices.Sort(d.HeldUnits)
	}
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return demands, w.changed
}
