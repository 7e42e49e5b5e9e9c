package strict

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Locate finds a fault's field in a file as it was saved, or the field's
// nearest parent that is there. Of a repeated key it finds the second. It
// reports false for a fault of the whole document, and for text that is not JSON.
func Locate(data []byte, field string) (line, column int, ok bool) {
	text, err := Text(data)
	if err != nil || field == "" {
		return 0, 0, false
	}
	if field[0] != '[' {
		field = "." + field
	}
	l := locator{text: text, in: newDecoder(text), unmatched: len(field), offset: skip(text, 0, whitespace)}
	if err := l.search(field); err != nil && l.unmatched > 0 {
		return 0, 0, false
	}
	line, column = position(text, l.offset)
	return line, column, true
}

type locator struct {
	text []byte
	in   *jsontext.Decoder
	// offset is the best place so far, unmatched how much of the path it leaves, and repeats how many as good came before it.
	offset, unmatched, repeats int
}

// search reads one value, and looks inside it for a path.
func (l *locator) search(path string) error {
	opening := l.in.PeekKind()
	if path == "" || opening != '{' && opening != '[' {
		return l.in.SkipValue()
	}
	if _, err := l.in.ReadToken(); err != nil {
		return err
	}
	for index := 0; l.in.PeekKind() != '}' && l.in.PeekKind() != ']'; index++ {
		start := skip(l.text, l.in.InputOffset(), whitespace+",")
		spellings := []string{Index("", index)}
		if opening == '{' {
			key, err := l.in.ReadToken()
			if err != nil {
				return err
			}
			spellings = []string{"." + key.String(), bracketed(key.String())}
		}
		if err := l.search(l.match(path, spellings, start)); err != nil {
			return err
		}
	}
	_, err := l.in.ReadToken()
	return err
}

// match notes a member or item at which the path starts, and returns what is left to look for inside it.
func (l *locator) match(path string, spellings []string, offset int) string {
	for _, spelling := range spellings {
		if !within(path, spelling) {
			continue
		}
		rest := strings.TrimPrefix(path, spelling)
		if len(rest) < l.unmatched {
			l.offset, l.unmatched, l.repeats = offset, len(rest), 0
		} else if len(rest) == l.unmatched && l.repeats == 0 {
			l.offset, l.repeats = offset, 1
		}
		return rest
	}
	return ""
}
