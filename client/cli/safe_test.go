package cli

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client/wording"
	"github.com/zero/zero/internal/must"
)

const hostile = "a\x1b[2J\x1b]0;title\a\r\n\b\x7f\u009b\u202e\u2028 Grüße 日本\t👩\u200d🚀"

func TestSafeText(t *testing.T) {
	wantText(t, safeLine(hostile+"\xff"), `a\x1b[2J\x1b]0;title\a\r\n\b\x7f\u009b\u202e\u2028 Grüße 日本`+"\t👩\u200d🚀\ufffd")
	wantText(t, safeOutput("\x1b[1;31mred\x1b[0m\r\nover\rwritten\n"), "red\nover\\rwritten\n")
	wantText(t, safeOutput("\x1b\x1b[m[8m"), `\x1b[8m`)
}

func TestSafeJSONKeepsItsValue(t *testing.T) {
	encoded, err := json.Marshal(hostile)
	must.Do(t, err)
	safe := wording.SafeJSON(encoded)
	if strings.ContainsFunc(safe, wording.IsControl) {
		t.Fatalf("%q can steer a terminal", safe)
	}
	var decoded string
	must.Do(t, json.Unmarshal([]byte(safe), &decoded))
	wantText(t, decoded, hostile)
}

func TestTextWriterKeepsCharactersWhole(t *testing.T) {
	const text = "aü日🚀\xf0\x9f"
	for size := 1; size <= len(text); size++ {
		var got strings.Builder
		w := textWriter{emit: func(piece string) { got.WriteString(safeLine(piece)) }}
		for start := 0; start < len(text); start += size {
			_, err := w.Write([]byte(text[start:min(start+size, len(text))]))
			must.Do(t, err)
		}
		must.Do(t, w.Close())
		wantText(t, got.String(), safeLine(text))
	}
}
