package status

import (
	"cmp"
	"fmt"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// concludeWaiting is for a revision that waits for settings.after. Whatever the pods before it do, the rollout has not begun.
func (t *tally) concludeWaiting(s state.View, w *state.Workload, units []*state.Unit) {
	if w.Kind == spec.Service {
		t.Wanted = t.wantedOfService(s, w, units)
	}
	t.State, t.Updated, t.Waiting = api.WorkloadProgressing, 0, true
	t.Reason = fmt.Sprintf("revision %d waits for %s", w.Revision, cmp.Or(strict.List(w.Wait.For, "and"), "settings.after"))
	if blocker := w.Wait.Blocker; blocker.Name != "" {
		t.State, t.Reason, t.BlockedBy = api.WorkloadStalled, t.Reason+", and "+blocker.Reason, blocker.Name
		t.outputs[t.Reason] = blocker.LastOutput
	}
}
