package agones

import (
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/must"
)

func TestAnUpdateOfAListChangesSomethingOrIsRefused(t *testing.T) {
	// The first two are what version 1.61 of the SDK for Node.js sends for setListCapacity.
	for message, want := range map[string]string{
		"\n\x09\n\x07players\x12\x00":             `{"capacity":0,"truncate":true}`,
		"\n\x0b\n\x07players\x10\x05\x12\x00":     `{"capacity":5,"truncate":true}`,
		"\n\x0c\n\x07players\x1a\x01a\x12\x00":    `{"values":["a"],"truncate":true}`,
		"\n\x09\n\x07players\x12\x08\n\x06values": `{"values":[],"truncate":true}`,
		"\n\x09\n\x07players":                     "refused",
	} {
		var update listUpdate
		must.Do(t, decode([]byte(message), update.readField))
		got := "refused"
		if change, err := update.change(); err == nil {
			got = string(must.Get(json.Marshal(change)))
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", message, got, want)
		}
	}
}
