package plan

import (
	"testing"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func TestAStoredWorkloadKeepsAPortThatPlansNowRefuse(t *testing.T) {
	tx := state.NewTx(time.Now(), state.RandomID)
	ssh := spec.Listen{Name: "ssh", Port: 22, Protocol: spec.TCP, Public: &spec.Public{Port: 22}}
	planned := &spec.Spec{Pod: spec.Pod{Listens: []spec.Listen{ssh}}}
	if faults := checkPublic(tx.View, nil, planned, nil, api.Identity{}); len(faults) != 1 {
		t.Fatalf("a new workload has the faults %v", faults)
	}
	stored := tx.AddWorkload(record.Workload{ID: "id", Namespace: "default", Name: "git"})
	stored = tx.AddRevision(stored.Key, api.Revision{}, must.Get(state.NewContent(&planned.Pod)))
	if faults := checkPublic(tx.View, nil, planned, stored, api.Identity{}); len(faults) != 0 {
		t.Errorf("a stored one has the faults %v", faults)
	}
}
