package signals

import (
	"strconv"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

func FuzzSignal(f *testing.F) {
	for _, seed := range []string{"", "false\n", "7", `{"generation": 2}`, `{"accepting": false, "signal": "shutdown"}`, "\xff\xfe1\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, signal := range unit.Signals {
			said, err := parse(signal, data)
			switch {
			case err != nil && (!hasArgument(signal) || !api.Is(err, api.Invalid)):
				t.Errorf("%s: %v", signal, err)
			case err == nil && (said.Signal != signal || signal == unit.Release && said.Generation < 1):
				t.Errorf("%s is heard as %+v", signal, said)
			case signal == unit.Release && err == nil:
				if bare, err := parse(signal, []byte(strconv.Itoa(said.Generation))); err != nil || bare.Generation != said.Generation {
					t.Errorf("%+v comes back as %+v, %v", said, bare, err)
				}
			}
		}
	})
}
