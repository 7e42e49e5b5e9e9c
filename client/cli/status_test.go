package cli

import (
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func TestStatusSaysServedOnlyOfAWorkloadThatCanAnswer(t *testing.T) {
	for name, test := range map[string]struct {
		status      api.Status
		wakes, want bool
	}{
		"ready":           {api.Status{State: api.WorkloadReady, Ready: 1}, false, true},
		"asleep":          {api.Status{State: api.WorkloadReady, Asleep: true}, false, true},
		"units that wake": {api.Status{State: api.WorkloadReady}, true, true},
		"no replicas":     {api.Status{State: api.WorkloadReady}, false, false},
		"suspended":       {api.Status{State: api.WorkloadSuspended}, true, false},
		"no certificate":  {api.Status{State: api.WorkloadStalled, Ready: 1}, false, false},
	} {
		w := api.Workload{Status: test.status, Spec: spec.Spec{Settings: spec.Settings{WakeOnConnect: test.wakes}}}
		if got := isServed(&w); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
