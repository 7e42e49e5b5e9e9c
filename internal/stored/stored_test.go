package stored

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
)

// renaming is a step that fails unless it gets the format before its own.
func renaming(from, to string) Step {
	return func(_ string, data []byte) ([]byte, error) {
		if !bytes.Contains(data, []byte(from)) {
			return nil, errors.New("it lacks " + from)
		}
		return bytes.Replace(data, []byte(from), []byte(to), 1), nil
	}
}

var migrations = Migrations{renaming("title", "label"), renaming("label", "name")}

func TestAFileOfAnyEarlierFormatIsMigratedAndANewerOneIsRefused(t *testing.T) {
	type record struct {
		Name string `json:"name"`
	}
	path := filepath.Join(t.TempDir(), "stored.json")
	for text, want := range map[string]string{
		`{"format": 1, "title": "a"}`:  "&{a} <nil>",
		`{"format": 2, "label": "a"}`:  "&{a} <nil>",
		`{"format": 3, "name": "a"}`:   "&{a} <nil>",
		`{"format": -1, "title": "a"}`: "&{a} <nil>",
		`{"name": ["a"], "format": 4}`: "stored.json has format 4, and this release reads up to 3",
		`{"format": 2, "title": "a"}`:  "stored.json from format 2 to 3: it lacks label",
		`{"format": 3, "name": ["a"]}`: "reading " + path,
		`{"format": 3, "na`:            "reading " + path,
		``:                             "reading " + path,
	} {
		must.Do(t, os.WriteFile(path, []byte(text), 0o600))
		if got := fmt.Sprint(ReadJSON[record](path, migrations)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
		if after := must.Get(os.ReadFile(path)); string(after) != text {
			t.Errorf("reading turned %s into %s", text, after)
		}
	}
}

func TestALineIsMigratedRefusedOrTorn(t *testing.T) {
	for text, want := range map[string]string{
		"1 title a\nold tail\n": "[name a] <nil>",
		"3 name a\n":            "[name a] <nil>",
		"4 name a\n":            "slots has format 4, and this release reads up to 3",
		"3 name":                "[] <nil>",
		"\x00\x00 a\n":          "[] <nil>",
		"0 a\n":                 "[] <nil>",
		"":                      "[] <nil>",
	} {
		if got := fmt.Sprint(migrations.ParseLine("slots", []byte(text))); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
