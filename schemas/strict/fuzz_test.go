package strict

import (
	"bytes"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{"a": [1, 2.5e3, null, "\u00e9"], "b": {}}`, `{"a": 1, "a": 2}`, "\xff\xfe[\x00]\x00", "[[[1]]] x"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := Text(data)
		if err != nil {
			return
		}
		if !utf8.Valid(text) {
			t.Fatalf("%q became %q", data, text)
		}
		_, faults, whole := parse(text)
		if !whole && len(faults) == 0 {
			t.Fatal("it is refused without a fault")
		}
		if valid := jsontext.Value(bytes.Clone(text)).IsValid(); len(faults) == 0 && !valid {
			t.Fatalf("%q is taken, and is not JSON", text)
		}
	})
}
