package allocate

import (
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// ClaimForPod gives a unit the allocation that its pod has asked for, unless it has one. A unit that is never allocated stays busy.
// The claim has no deadline, since the pod is in use whether or not its node answers.
func ClaimForPod(tx *state.Tx, u *state.Unit) {
	if u.Allocation != nil || u.Keyed || u.Workload.Kind != spec.Service || !u.Pod.Live() {
		return
	}
	begin(tx, u, record.Allocation{Claim: link.Claim{
		Allocation: unit.Allocation{ID: tx.NewID(), AllocatedAt: tx.Now.UTC(), Generation: tx.Next(u.Generation), Self: true},
		Labels:     u.Labels, UserData: u.UserData,
	}})
}
