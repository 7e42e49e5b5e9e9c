// Package stored reads the files that outlive a release. Each kind of file has a numbered format, which starts at 1.
// A file of an older format is migrated in memory as it is read, and one of a newer format is refused.
package stored

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Migrations lists the steps of one kind of file. The first leads from format 1 to 2, the second from 2 to 3, and so on.
// To change a format, append a step. A step that has been released never changes.
type Migrations []Step

// Step turns the content of the file at path into the next format. It writes nothing, and it works on the text,
// since the Go types follow the newest format. It need not update the number of the format in the content.
type Step func(path string, data []byte) ([]byte, error)

// Format is the one that this release writes.
func (m Migrations) Format() int { return len(m) + 1 }

func (m Migrations) apply(path string, format int, data []byte) ([]byte, error) {
	if format > m.Format() {
		return nil, fmt.Errorf("%s has format %d, and this release reads up to %d; run the newer Zero that wrote it",
			path, format, m.Format())
	}
	for ; format < m.Format(); format++ {
		next, err := m[format-1](path, data)
		if err != nil {
			return nil, fmt.Errorf("migrating %s from format %d to %d: %w", path, format, format+1, err)
		}
		data = next
	}
	return data, nil
}

// Read returns, in this release's format, a file that starts with a JSON object whose member "format" has the number.
func (m Migrations) Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The number is decoded by itself, since the rest may not fit this release's types.
	var header struct {
		Format int `json:"format"`
	}
	if err := json.UnmarshalDecode(jsontext.NewDecoder(bytes.NewBuffer(data)), &header); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return m.apply(path, max(header.Format, 1), data)
}

// ReadJSON is Read for a file that holds one object, which it decodes. Whoever writes the object again sets its format.
func ReadJSON[T any](path string, migrations Migrations) (*T, error) {
	data, err := migrations.Read(path)
	if err != nil {
		return nil, err
	}
	var value T
	if err := json.Unmarshal(data, &value); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return &value, nil
}

// ParseLine is for a file that is overwritten in place, so that it can be written on a full disk. Such a file starts with one line of
// words, of which the first is the format. ParseLine returns the others, or none if a crash has torn the line. Steps get only those.
func (m Migrations) ParseLine(path string, data []byte) ([]string, error) {
	line, _, whole := bytes.Cut(data, []byte("\n"))
	first, rest, _ := bytes.Cut(line, []byte(" "))
	format, notNumber := strconv.Atoi(string(first))
	if torn := !whole || notNumber != nil || format < 1; torn {
		return nil, nil
	}
	rest, err := m.apply(path, format, rest)
	return strings.Fields(string(rest)), err
}
