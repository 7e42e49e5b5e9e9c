package cli

import (
	"fmt"
	"testing"

	"github.com/zero/zero/schemas/api"
)

func TestOnlyACallerWhoJoinsIsToldOfLabelsThatTheUnitLacks(t *testing.T) {
	for caller, want := range map[string]string{"first": "[]", "second": "[map=dust phase=live]"} {
		allocation := api.Allocation{CallerID: caller}
		allocation.ID, allocation.Unit.Labels = "first", map[string]string{"mode": "duel", "phase": "lobby"}
		got := unsetLabels(map[string]string{"mode": "duel", "phase": "live", "map": "dust"}, allocation)
		if fmt.Sprint(got) != want {
			t.Errorf("the %s caller is told of %v, want %s", caller, got, want)
		}
	}
}
