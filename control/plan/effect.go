package plan

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// stores says what an apply stores and starts. Plan and apply both go by it.
func stores(stored *state.Workload, planned *spec.Spec, content *state.Content, rolledBackFrom int) api.Effect {
	e := api.Effect{
		NewRevision: stored == nil || rolledBackFrom != 0 || !content.Equal(stored.Current()),
		NewSettings: stored == nil || !bytes.Equal(encode(&stored.Settings), encode(&planned.Settings)),
	}
	e.RunStarted = e.NewRevision && planned.Kind == spec.Job && rolledBackFrom == 0
	return e
}

func effect(s *state.State, stored *state.Workload, planned *spec.Spec, content *state.Content, rolledBackFrom int) api.Effect {
	e := stores(stored, planned, content, rolledBackFrom)
	var parts []string
	switch {
	case stored == nil:
		parts = append(parts, "creates the "+strings.ReplaceAll(string(planned.Kind), "_", " ")+" "+planned.Name)
	case !e.Changes():
		parts = append(parts, "nothing changes")
	case !e.NewRevision:
		parts = append(parts, "changes settings", "nothing restarts")
	default:
		parts = append(parts, fmt.Sprintf("makes revision %d", s.Next(stored.Revision)))
		if rolledBackFrom != 0 {
			parts[0] += fmt.Sprintf(" from revision %d", rolledBackFrom)
		}
		if e.NewSettings {
			parts = append(parts, "changes settings")
		}
		if !planned.Kind.RunsToCompletion() {
			var fate string
			e.PodsReplaced, fate = podsReplaced(stored, planned, content)
			parts = append(parts, fate)
		} else if !e.RunStarted {
			parts = append(parts, "the next run uses it")
		}
	}
	switch settings := planned.Settings; {
	case e.RunStarted:
		parts = append(parts, "starts a run")
	case planned.Kind != spec.Service:
	case stored == nil:
		parts = append(parts, "starts "+pods(settings.Size()))
	case settings.Size() != stored.Settings.Size():
		parts = append(parts, fmt.Sprintf("scales from %d to %d", stored.Settings.Size(), settings.Size()))
	}
	e.Summary = strings.Join(parts, "; ")
	return e
}

func podsReplaced(stored *state.Workload, planned *spec.Spec, content *state.Content) (replaced int, fate string) {
	swapped, keyed := 0, 0
	for _, u := range stored.Units {
		switch {
		case !u.Pod.Wanted() || content.Equal(u.Content()):
		case content.Adopts(u.Content()):
			swapped++
		case u.Keyed:
			keyed++
		default:
			replaced++
		}
	}
	if replicas := planned.Settings.Replicas; replicas != nil {
		replaced = min(replaced, *replicas)
	}
	replaced += keyed
	switch change := planned.Pod.OnConfigChange; {
	case replaced > 0:
		return replaced, "replaces " + pods(replaced)
	case swapped > 0 && change.Action == spec.ConfigSignal:
		return 0, "swaps the files of " + pods(swapped) + " and sends " + change.Signal + "; nothing restarts"
	case swapped > 0:
		return 0, "swaps the files of " + pods(swapped) + "; nothing restarts"
	}
	return 0, "nothing restarts"
}

func pods(count int) string {
	if count == 1 {
		return "1 pod"
	}
	return fmt.Sprintf("%d pods", count)
}
