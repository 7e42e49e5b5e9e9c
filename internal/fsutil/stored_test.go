package fsutil

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
)

func TestANewerFormatIsNamedEvenIfItsMembersHaveChanged(t *testing.T) {
	type stored struct {
		Name string `json:"name"`
	}
	path := filepath.Join(t.TempDir(), "stored.json")
	for text, want := range map[string]string{
		`{"format": 1, "name": "a"}`:   "&{a} <nil>",
		`{"name": ["a"], "format": 2}`: "stored.json has format 2, and this release reads up to 1",
		`{"format": 1, "name": ["a"]}`: "reading " + path,
		`{"format": 1, "na`:            "reading " + path,
	} {
		must.Do(t, os.WriteFile(path, []byte(text), 0o600))
		if got := fmt.Sprint(ReadStored[stored](path, 1)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
