package specfile

import (
	"fmt"
	"strings"

	"github.com/zero/zero/schemas/strict"
)

// Source is where a JSON document came from.
type Source struct {
	// Path is its file's.
	Path string
	json []byte
	// positions has, for JSON that was made of YAML, the place in the file of each of its lines.
	positions []position
	// several is set when the file has other documents too.
	several bool
}

type position struct{ line, column int }

// JSONSource is that of a file that holds JSON.
func JSONSource(path string, data []byte) Source { return Source{Path: path, json: data} }

// Name is what messages call a file.
func Name(path string) string {
	if path == StandardInput {
		return "<stdin>"
	}
	return path
}

// Label is what messages call the document: its file, with its first line if the file has several.
func (s Source) Label() string {
	if s.several {
		return fmt.Sprintf("%s:%d", Name(s.Path), s.positions[0].line)
	}
	return Name(s.Path)
}

// Locate finds a fault in the file. It gives 0 for one that has no place, and the message without the place that it may start with.
func (s Source) Locate(fault strict.Fault) (message string, line, column int) {
	message = fault.Message
	line, column, _ = strict.Locate(s.json, fault.Field)
	// A fault of the text itself has no field.
	if place, rest, ok := strings.Cut(fault.Message, ": "); ok && fault.Field == "" {
		if _, err := fmt.Sscanf(place, placeFormat, &line, &column); err == nil {
			message = rest
		}
	}
	if len(s.positions) > 0 {
		at := s.positions[min(max(line, 1), len(s.positions))-1]
		line, column = at.line, at.column
	}
	return message, line, column
}

// placeFormat is how the message of such a fault starts.
const placeFormat = "line %d, column %d"
