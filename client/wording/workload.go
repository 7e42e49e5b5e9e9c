package wording

import (
	"fmt"
	"strings"

	"github.com/zero/zero/schemas/api"
)

// State is a service's or daemon's state, with its numbers.
func State(status api.Status) string {
	if status.Asleep {
		return "ready, and asleep"
	}
	if status.State == api.WorkloadReady {
		return Readiness(status)
	}
	if status.State.Suspended() {
		return string(status.State)
	}
	return string(status.State) + ", " + Readiness(status)
}

// Readiness says how many of the wanted units are ready.
func Readiness(status api.Status) string {
	text := fmt.Sprintf("%d of %d ready", status.Updated, status.Wanted)
	if old := status.Ready - status.Updated; old > 0 {
		text += fmt.Sprintf(", %d old", old)
	}
	return text
}

// StatusNote gives what there is to say of a workload besides its state.
func StatusNote(status api.Status) string {
	if status.NextRun.IsZero() {
		return Joined("; ", UnitCounts(status), oomKillNote(status.OOMKills), WithOutput(status.Reason, status.LastOutput))
	}
	return Joined("; ", WithOutput(status.Reason, status.LastOutput), oomKillNote(status.OOMKills),
		fmt.Sprintf("next run %s, at %s", FromNow(status.NextRun), Timestamp(status.NextRun)))
}

// UnitCounts says how many of a workload's units are held or at rest.
func UnitCounts(status api.Status) string {
	var counts []string
	for _, c := range []struct {
		number int
		word   string
	}{{status.Allocated, "allocated"}, {status.Busy, "busy"}, {status.Protected, "draining until done"}, {status.Stopped, "stopped"}} {
		if c.number > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", c.number, c.word))
		}
	}
	return Joined(", ", counts...)
}

// WithOutput adds the last line of the container that a reason blames.
func WithOutput(reason, lastOutput string) string {
	if lastOutput == "" {
		return reason
	}
	return fmt.Sprintf("%s; last output: %q", reason, lastOutput)
}

func oomKillNote(kills int) string {
	if kills == 0 {
		return ""
	}
	return Count(kills, "out-of-memory kill")
}

// Refusals lists what a workload's pods tried to reach, and what would allow it.
func Refusals(s Writer, refusals []api.Refusal) {
	if len(refusals) > 0 {
		s.Say(Plain, "")
		s.Say(Warning, "Refused lately:")
	}
	for _, r := range refusals {
		s.Say(Plain, "  %s, %s: %s", r.To, Count(int(r.Count), "attempt"), RefusalAdvice(r))
	}
}

// RefusalAdvice says what would allow a refused connection.
func RefusalAdvice(r api.Refusal) string {
	return Joined("; ", Prefixed("to allow it, add to pod.connects ", r.Connect), r.Advice)
}

// Webhooks says how deliveries are going.
func Webhooks(s Writer, hooks []api.WebhookStatus) {
	for _, hook := range hooks {
		tone, state := Plain, fmt.Sprintf("delivered up to event %d, %d behind", hook.Delivered, hook.Behind)
		if hook.Suspended {
			tone, state = Bad, "suspended"
		} else if hook.Reason != "" {
			tone = Warning
		}
		s.Say(tone, "%s", Joined(": ", "Webhook "+hook.URL, state, hook.Reason))
	}
}

// StateTone is the tone of a state of a workload, unit, node, volume or certificate.
func StateTone(state string) Tone {
	switch state {
	case "ready", "succeeded", "scheduled", "running", "in_use", "active", "valid":
		return Good
	case "stalled", "failed", "lost", "silent", "broken", "away":
		return Bad
	case "stopped", "suspended", "drained", "unused":
		return Plain
	}
	return Warning
}

// NodeNote says why a node is not ready, and what is wrong with its machine.
func NodeNote(node api.Node) string {
	return Joined("; ", node.Reason, strings.Join(node.Host.Warnings, "; "))
}

// Origin says that a revision is the first or a rollback, and nothing of any other.
func Origin(r api.Revision) string {
	switch {
	case r.RolledBackFrom != 0:
		return fmt.Sprintf("rollback to %d", r.RolledBackFrom)
	case len(r.Changed) == 0:
		return "created"
	}
	return ""
}
