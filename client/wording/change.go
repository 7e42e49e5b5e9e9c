package wording

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
)

const (
	// shortValue is the most bytes that a value may have and still share a line.
	shortValue = 60
	// shortDigest is how much of a digest tells it from another.
	shortDigest = len("sha256:") + 12
	// The most lines that are shown of a value that is added or removed, and of the differences in one that changes.
	mostValueLines = 8
	mostDiffLines  = 60
)

// Change shows one field's change.
func Change(s Writer, change api.Change) {
	field, from, to := cmp.Or(Joined(".", change.Item, change.ItemField), change.Field), oneLine(change.From), oneLine(change.To)
	switch {
	case change.Order:
		s.Say(Warning, "~ the order of %s: %s -> %s", field, from, to)
	case from == "":
		showValue(s, Good, "+ "+field, "+", change.To)
	case to == "":
		showValue(s, Bad, "- "+field, "-", change.From)
	case change.ItemField == "resolved.digest":
		s.Say(Warning, "~ %s: %.*s -> %.*s", field, shortDigest, unquoted(change.From), shortDigest, unquoted(change.To))
	case len(from)+len(to) > shortValue || isText(change.From) || isText(change.To):
		s.Say(Warning, "~ %s:", field)
		showLineChanges(s, change.From, change.To)
	case change.Filled && !isPin(change) && !strings.HasPrefix(change.ItemField, "resolved."):
		s.Say(Warning, "~ %s: %s -> %s, the default", field, from, to)
	default:
		s.Say(Warning, "~ %s: %s -> %s", field, from, to)
	}
}

// showValue shows a value beside its label, or under it with a mark on each line.
func showValue(s Writer, tone Tone, label, mark string, value jsontext.Value) {
	lines := slices.Collect(strings.Lines(spreadOut(value)))
	if line := oneLine(value); !isText(value) && (len(label)+len(line) <= planWidth || len(lines) == 1) {
		s.Say(tone, "%s: %s", label, line)
		return
	}
	s.Say(tone, "%s:", label)
	shown := lines
	if isText(value) && len(lines) > mostValueLines+1 {
		shown = lines[:mostValueLines]
	}
	for _, line := range shown {
		s.Say(tone, "    %s %s", mark, strings.TrimSuffix(line, "\n"))
	}
	noteHiddenLines(s, len(lines)-len(shown))
}

func noteHiddenLines(s Writer, hidden int) {
	if hidden > 0 {
		s.Say(Faint, "      ... and %s, which --json has", Count(hidden, "more line"))
	}
}

func showLineChanges(s Writer, from, to jsontext.Value) {
	before, after := spreadOut(from), spreadOut(to)
	if !isText(from) && !isText(to) {
		before, after = before+"\n", after+"\n"
	}
	lines := slices.Collect(strings.Lines(udiff.Unified("from", "to", before, after)))
	const labelsAndFirstHunk = 3
	lines = lines[min(labelsAndFirstHunk, len(lines)):]
	for _, line := range lines[:min(len(lines), mostDiffLines)] {
		switch mark, text := line[0], strings.TrimSuffix(line[1:], "\n"); mark {
		case '+':
			s.Say(Good, "    + %s", text)
		case '-':
			s.Say(Bad, "    - %s", text)
		case ' ':
			s.Say(Plain, "      %s", text)
		case '@':
			s.Say(Faint, "      ...")
		default:
			s.Say(Faint, "      (no newline at the end)")
		}
	}
	noteHiddenLines(s, len(lines)-mostDiffLines)
}

// isText reports whether a value is a string of lines, such as a file.
func isText(value jsontext.Value) bool {
	return value.Kind() == '"' && strings.Contains(spreadOut(value), "\n")
}

// spreadOut gives a string of lines as those lines, and any other value as indented JSON.
func spreadOut(value jsontext.Value) string {
	if text := unquoted(value); strings.Contains(text, "\n") {
		return text
	}
	return FormatJSON(value, jsontext.WithIndent("  "))
}

func oneLine(value jsontext.Value) string {
	return FormatJSON(value, jsontext.SpaceAfterComma(true), jsontext.SpaceAfterColon(true))
}

// FormatJSON lays a value out, and leaves it as it is.
func FormatJSON(value jsontext.Value, layout ...jsontext.Options) string {
	value = value.Clone()
	_ = value.Format(layout...) // it fails only on an absent value, which stays empty
	return string(value)
}

// unquoted gives a string's text, and "" for any other value.
func unquoted(value jsontext.Value) (text string) {
	_ = json.Unmarshal(value, &text)
	return text
}
