package alerts

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

// These keep a text short enough for chat tools.
const (
	textProblems     = 3
	textMessageRunes = 400
)

// text is an alert for people to read.
func text(alert api.Alert) string {
	total, verb := len(alert.Problems)+alert.Omitted, "started"
	if alert.Type == api.AlertEnded {
		verb = "ended"
	}
	lines := []string{"Zero: a problem has " + verb + "."}
	if total > 1 {
		lines[0] = fmt.Sprintf("Zero: %d problems have %s.", total, verb)
	}
	for _, problem := range alert.Problems[:min(total, textProblems)] {
		line := problem.Subject() + ": " + string(problem.Code)
		if alert.Type == api.AlertEnded {
			line += ", which began at " + problem.Since.Format(time.RFC3339)
		} else {
			line += ": " + strict.Shorten(problem.Message, textMessageRunes)
		}
		lines = append(lines, literal(line))
	}
	if total > textProblems {
		lines = append(lines, fmt.Sprintf("And %d more; `zero problems` lists those that remain.", total-textProblems))
	}
	return strings.Join(lines, "\n")
}

// literal makes a line that chat tools only show. A code span turns their markup off. No escape works in all of them, so
// the characters that end the span, or that make a mention or a link even inside it, give way to ones that look like them.
func literal(line string) string {
	return "`" + strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return cmp.Or(lookalikes[r], r)
	}, line) + "`"
}

var lookalikes = map[rune]rune{'`': '\'', '<': '‹', '>': '›', '@': '＠', '&': '＆', '\\': '＼'}
