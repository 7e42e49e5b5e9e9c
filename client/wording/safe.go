package wording

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// IsControl reports whether a character does something other than show itself.
func IsControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escape spells out each character that would steer a terminal, but for the kept ones.
func escape(text, kept string, spell func(rune) string) string {
	printable := 0
	for printable < len(text) && ' ' <= text[printable] && text[printable] <= '~' {
		printable++
	}
	if printable == len(text) {
		return text
	}
	var out strings.Builder
	out.Grow(len(text))
	for _, r := range text { // a byte that is not UTF-8 becomes U+FFFD
		if IsControl(r) && !strings.ContainsRune(kept, r) {
			out.WriteString(spell(r))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func spellAsGo(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") }

// SafeLine keeps text on one line, and lets it do nothing but show.
func SafeLine(text string) string { return escape(text, "\t", spellAsGo) }

// SafeJSON has the same value as the JSON it is given.
func SafeJSON(text []byte) string {
	return escape(string(text), "\n", func(r rune) string { return fmt.Sprintf(`\u%04x`, r) })
}

var colourCodes = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;:]*m") })

// SafeOutput is for what a process wrote. Its colours and CRLFs are common, and would be noise if spelled out.
func SafeOutput(text string) string {
	return escape(strings.ReplaceAll(colourCodes().ReplaceAllString(text, ""), "\r\n", "\n"), "\t\n", spellAsGo)
}
