package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// shortValue is the most bytes that a value may have and still share a line.
const shortValue = 60

func showPlan(s *screen, plan *api.Plan) {
	against := fmt.Sprintf("against revision %d, settings version %d", plan.ExpectedRevision, plan.ExpectedSettingsVersion)
	if plan.ExpectedRevision == 0 {
		against = "a new " + kindName(plan.Spec.Kind)
	} else if plan.RolledBackFrom != 0 {
		against = fmt.Sprintf("back to the content of revision %d, %s", plan.RolledBackFrom, against)
	}
	s.say(bold, "Plan for %s/%s: %s", plan.Spec.Namespace, plan.Spec.Name, against)
	if len(plan.Changes) > 0 {
		s.write("\n")
	}
	for _, change := range plan.Changes {
		showChange(s, change)
	}
	s.write("\n")
	showPins(s, &plan.Spec.Pod)
	s.say(bold, "Effect:  %s", plan.Effect.Summary)
	if plan.Fit.Fits {
		s.say(plain, "Fit:     %s", joined(": ", "the pods fit", plan.Fit.Reason))
	} else {
		s.say(red, "Fit:     %s", joined(": ", "the pods do not fit", plan.Fit.Reason))
	}
	for _, warning := range plan.Warnings {
		s.say(yellow, "Warning: %s", warning)
	}
}

func kindName(kind spec.Kind) string { return strings.ReplaceAll(string(kind), "_", " ") }

func showChange(s *screen, change api.Change) {
	from, to := oneLine(change.From), oneLine(change.To)
	switch {
	case from == "":
		showValue(s, green, "+", change.Field, change.To)
	case to == "":
		showValue(s, red, "-", change.Field, change.From)
	case len(from)+len(to) <= shortValue && !isText(change.From) && !isText(change.To):
		s.say(yellow, "~ %s: %s -> %s", change.Field, from, to)
	default:
		s.say(yellow, "~ %s:", change.Field)
		showLineChanges(s, change.From, change.To)
	}
}

func showValue(s *screen, look style, mark, field string, value jsontext.Value) {
	text := spreadOut(value)
	if line := oneLine(value); !isText(value) && (len(line) <= shortValue || !strings.Contains(text, "\n")) {
		s.say(look, "%s %s: %s", mark, field, line)
		return
	}
	s.say(look, "%s %s:", mark, field)
	for line := range strings.Lines(text) {
		s.say(look, "    %s %s", mark, strings.TrimSuffix(line, "\n"))
	}
}

func showLineChanges(s *screen, from, to jsontext.Value) {
	before, after := spreadOut(from), spreadOut(to)
	if !isText(from) && !isText(to) {
		before, after = before+"\n", after+"\n"
	}
	lines := slices.Collect(strings.Lines(udiff.Unified("from", "to", before, after)))
	const labelsAndFirstHunk = 3
	for _, line := range lines[min(labelsAndFirstHunk, len(lines)):] {
		switch mark, text := line[0], strings.TrimSuffix(line[1:], "\n"); mark {
		case '+':
			s.say(green, "    + %s", text)
		case '-':
			s.say(red, "    - %s", text)
		case ' ':
			s.say(plain, "      %s", text)
		case '@':
			s.say(faint, "      ...")
		default:
			s.say(faint, "      (no newline at the end)")
		}
	}
}

// isText reports whether a value is a string of lines, such as a file.
func isText(value jsontext.Value) bool {
	return value.Kind() == '"' && strings.Contains(spreadOut(value), "\n")
}

// spreadOut gives a string of lines as those lines, and any other value as indented JSON.
func spreadOut(value jsontext.Value) string {
	var text string
	if json.Unmarshal(value, &text) == nil && strings.Contains(text, "\n") {
		return text
	}
	return formatted(value, jsontext.WithIndent("  "))
}

func oneLine(value jsontext.Value) string {
	return formatted(value, jsontext.SpaceAfterComma(true), jsontext.SpaceAfterColon(true))
}

func formatted(value jsontext.Value, layout ...jsontext.Options) string {
	value = value.Clone()
	_ = value.Format(layout...) // it fails only on an absent value, which stays empty
	return string(value)
}

// showPins lists each image's digest and each secret's version once, changed or not.
func showPins(s *screen, pod *spec.Pod) {
	images := map[string]bool{}
	for _, container := range pod.Containers {
		if container.Resolved != nil {
			images[container.Image+" is "+container.Resolved.Digest] = true
		}
	}
	for _, image := range slices.Sorted(maps.Keys(images)) {
		s.say(plain, "Image:   %s", image)
	}
	for _, pin := range pod.Pins() {
		if pin.Version != 0 {
			s.say(plain, "Secret:  %s is version %d", pin.Secret, pin.Version)
		}
	}
}
