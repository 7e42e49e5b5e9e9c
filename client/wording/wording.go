// Package wording puts the API's answers into words for people, so that the command line and the console say the same.
package wording

// Tone says how a line is meant. The terminal shows it as a colour, and the console as a class of its style sheet.
type Tone string

// The tones.
const (
	Plain   Tone = ""
	Heading Tone = "heading"
	Faint   Tone = "faint"
	Bad     Tone = "bad"
	Good    Tone = "good"
	Warning Tone = "warning"
)

// Writer takes lines, and makes each safe for where it is shown.
type Writer interface {
	Say(tone Tone, format string, args ...any)
}
