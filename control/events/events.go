// Package events reads workloads' event logs, for the API and for webhooks, and is the controller that drops old events.
package events

import (
	"slices"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// Oldest, in place of a sequence to read after, reads from the oldest event that is kept.
const Oldest = -1

// Reader reads committed events.
type Reader struct {
	Engine *engine.Engine
	Store  state.Source
}

// Read gives up to a limit of the events after a sequence. It never gives a gap: it is Gone if
// the next one is no longer kept, and NotFound at the end of the log of a workload that is deleted.
func (r Reader) Read(namespace, name string, after, limit int) (api.Events, error) {
	for {
		page, from, keys, err := r.locate(namespace, name, after, limit)
		if err != nil {
			return page, err
		}
		err = r.fill(&page, keys, from, limit)
		if err == nil {
			return page, nil
		}
		// A chunk may have been dropped meanwhile, and then the log starts later.
		if _, later, _, gone := r.locate(namespace, name, after, limit); gone == nil && later == from {
			return page, api.Errorf(api.Unavailable, "control cannot read its events: %v", err)
		}
	}
}

func (r Reader) locate(namespace, name string, after, limit int) (page api.Events, from int, keys []string, _ error) {
	view := r.Engine.View()
	log := view.Log(namespace, name)
	from = after
	if after == Oldest {
		from = log.Dropped
	}
	switch _, absent := view.Workload(namespace, name); {
	case absent != nil && from >= log.Last:
		return page, from, nil, absent
	case from < log.Dropped:
		return page, from, nil, api.Errorf(api.Gone,
			"the events of %s up to %d are no longer kept; list its units, and read on after the list's sequence", name, log.Dropped)
	case from > log.Last:
		return page, from, nil, api.Errorf(api.Conflict,
			"the last event of %s is %d, so there is none to read after %d; list its units, and read on after the list's sequence",
			name, log.Last, from)
	}
	return api.Events{Latest: log.Last}, from, log.Chunks(from, limit), nil
}

func (r Reader) fill(page *api.Events, keys []string, after, limit int) error {
	events, err := state.ReadChunks(r.Store, keys)
	if err != nil {
		return err
	}
	events = slices.DeleteFunc(events, func(event unit.Event) bool { return event.Sequence <= after })
	page.Events = events[:min(len(events), limit)]
	// The first release put log lines into these reasons, in control's store and in the journals that nodes still report from.
	for i, event := range page.Events {
		if event.Type == unit.EventUnready {
			page.Events[i].Data.Reason, _ = link.SplitReason(event.Data.Reason)
		}
	}
	return nil
}
