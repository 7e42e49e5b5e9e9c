package plan

import (
	"fmt"
	"strings"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// summary names what an apply has changed. Of the values it quotes only numbers.
func summary(w *state.Workload, changed []api.Change) string {
	var fields []string
	for _, change := range changed {
		if change.From.Kind() == '0' && change.To.Kind() == '0' {
			change.Field += fmt.Sprintf(" from %s to %s", change.From, change.To)
		}
		fields = append(fields, change.Field)
	}
	return strings.TrimSuffix(fmt.Sprintf("revision %d, settings version %d: %.1000s",
		w.Revision, w.SettingsVersion, strings.Join(fields, ", ")), ": ")
}
