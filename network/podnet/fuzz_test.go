package podnet

import (
	"fmt"
	"testing"
)

func FuzzTraffic(f *testing.F) {
	f.Add("Inter-|   Receive\n face |bytes    packets\n    lo: 1 2 3", int64(1e12), int64(7))
	f.Fuzz(func(t *testing.T, others string, in, out int64) {
		table := fmt.Sprintf("%s\n  zv1:%d 1 0 0 0 0 0 0 %d 1 0 0 0 0 0 0\n", others, in, out)
		if got := parseTraffic(table)["zv1"]; got != (Traffic{Received: out, Sent: in}) {
			t.Fatalf("got %+v", got)
		}
	})
}
