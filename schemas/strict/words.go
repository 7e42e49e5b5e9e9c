package strict

import (
	"fmt"
	"strings"
)

// List joins words as a sentence does: "a, b or c".
func List(words []string, conjunction string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}

// Suggest ends a message with the candidate nearest to what was typed, or is empty when none is near.
func Suggest(typed string, candidates []string) string {
	if typed == "" || len(typed) > maxKeyBytes {
		return ""
	}
	fold := strings.NewReplacer("_", "", "-", "")
	typed = fold.Replace(strings.ToLower(typed))
	limit := max(1, len(typed)/3)
	nearest, least := "", limit+2
	for _, candidate := range candidates {
		folded := fold.Replace(strings.ToLower(candidate))
		if len(folded) > maxKeyBytes {
			continue
		}
		distance := editDistance(typed, folded)
		// A word with something added or left off, as memory for memory_mib, ranks behind a slip of the finger.
		if distance > limit {
			if min(len(typed), len(folded)) < 3 || !strings.Contains(folded, typed) && !strings.Contains(typed, folded) {
				continue
			}
			distance = limit + 1
		}
		if distance < least {
			nearest, least = candidate, distance
		}
	}
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", nearest)
}

// editDistance counts insertions, deletions, substitutions and swaps of neighbours.
func editDistance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(previous[j], previous[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = previous[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

// Shorten cuts a text that has more than so many characters, and shows that it has.
func Shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}
