package allocate

import (
	"maps"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// fleetLabel is the label under which Agones' SDK shows each server its workload's name. No unit stores it.
const fleetLabel = "agones.dev/fleet"

// matchFleetLabel takes that label out of the selectors in which every unit of the workload matches it.
func matchFleetLabel(w *state.Workload, r *api.NewAllocation) {
	if !w.TargetContent().Pod.ServesAgones() {
		return
	}
	match := func(selector *api.Selector) {
		if selector.Labels[fleetLabel] == w.Name {
			selector.Labels = maps.Clone(selector.Labels)
			delete(selector.Labels, fleetLabel)
		}
	}
	match(&r.Selector)
	r.Selectors = slices.Clone(r.Selectors)
	for i := range r.Selectors {
		match(&r.Selectors[i])
	}
}
