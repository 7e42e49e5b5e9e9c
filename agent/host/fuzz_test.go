package host

import (
	"fmt"
	"strings"
	"testing"
)

func FuzzKernelRelease(f *testing.F) {
	f.Add(uint8(6), uint8(1), "0-18-amd64")
	f.Add(uint8(5), uint8(19), "")
	f.Add(uint8(5), uint8(2), "99")
	f.Fuzz(func(t *testing.T, major, minor uint8, rest string) {
		release := fmt.Sprintf("%d.%d.%s", major, minor, rest)
		if err := checkRelease(release); (err == nil) != (major > 5 || major == 5 && minor >= 19) {
			t.Errorf("%q: %v", release, err)
		}
		if err := checkRelease(rest); err != nil && !strings.Contains(err.Error(), rest) {
			t.Errorf("%q: %v", rest, err)
		}
	})
}
