package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// isTerminalControl reports whether a character does something other than show itself.
func isTerminalControl(r rune) bool {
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
		if isTerminalControl(r) && !strings.ContainsRune(kept, r) {
			out.WriteString(spell(r))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func spellAsGo(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") }

// safeLine keeps text on one line, and lets it do nothing but show.
func safeLine(text string) string { return escape(text, "\t", spellAsGo) }

// safeJSON has the same value as the JSON it is given.
func safeJSON(text []byte) string {
	return escape(string(text), "\n", func(r rune) string { return fmt.Sprintf(`\u%04x`, r) })
}

var colourCodes = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;:]*m") })

// safeOutput is for what a process wrote. Its colours and CRLFs are common, and would be noise if spelled out.
func safeOutput(text string) string {
	return escape(strings.ReplaceAll(colourCodes().ReplaceAllString(text, ""), "\r\n", "\n"), "\t\n", spellAsGo)
}

// textWriter passes a stream on in pieces that never end inside a character.
type textWriter struct {
	emit    func(text string)
	pending []byte
}

func (w *textWriter) Write(data []byte) (int, error) {
	w.pending = append(w.pending, data...)
	whole := len(w.pending)
	for i := whole - 1; i >= max(0, len(w.pending)-utf8.UTFMax); i-- {
		if utf8.RuneStart(w.pending[i]) {
			if !utf8.FullRune(w.pending[i:]) {
				whole = i
			}
			break
		}
	}
	w.pass(whole)
	return len(data), nil
}

// Close passes on what is left.
func (w *textWriter) Close() error {
	w.pass(len(w.pending))
	return nil
}

func (w *textWriter) pass(count int) {
	if count > 0 {
		w.emit(string(w.pending[:count]))
		w.pending = append(w.pending[:0], w.pending[count:]...)
	}
}
