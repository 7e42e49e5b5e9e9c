package signals

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

func FuzzSignal(f *testing.F) {
	for _, seed := range []string{"", "false\n", "7", `{"generation": 2}`, `{"accepting": false, "signal": "shutdown"}`, "\xff\xfe1\x00",
		`{"labels": {"a": "b", "c": null}}`, `{"id": "x", "counters": {"a": {"add": -1}}, "lists": {"b": {"values": ["c"]}}}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, signal := range unit.Signals {
			request, err := parse(signal, data)
			switch {
			case err != nil && (!hasArgument(signal) || !api.Is(err, api.Invalid)):
				t.Errorf("%s: %v", signal, err)
			case err == nil && (request.Signal != signal || signal == unit.Release && request.Generation < 1):
				t.Errorf("%s is heard as %+v", signal, request)
			case signal == unit.Release && err == nil:
				if bare, err := parse(signal, []byte(strconv.Itoa(request.Generation))); err != nil ||
					bare.Generation != request.Generation {
					t.Errorf("%+v comes back as %+v, %v", request, bare, err)
				}
			}
		}
	})
}

func FuzzInotifyRecords(f *testing.F) {
	f.Add(int32(-1), uint32(8), "busy", uint8(12), []byte("a record that is cut short"))
	f.Fuzz(func(t *testing.T, id int32, mask uint32, name string, padding uint8, rest []byte) {
		name = strings.ReplaceAll(name, "\x00", "")
		record, _ := binary.Append(nil, binary.NativeEndian, []uint32{uint32(id), mask, 0, uint32(len(name)) + uint32(padding)})
		record = append(append(record, name...), make([]byte, padding)...)
		var read []string
		eachEvent(append(append(record, record...), rest...), func(id int, mask uint32, name unit.Signal) {
			read = append(read, fmt.Sprint(id, mask, string(name)))
		})
		if want := fmt.Sprint(id, mask, name); len(read) < 2 || read[0] != want || read[1] != want {
			t.Fatalf("%q is read as %q", want, read)
		}
	})
}
