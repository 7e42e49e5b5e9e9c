package containers

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func FuzzCgroupFile(f *testing.F) {
	f.Add("active_file 1\ntotal_inactive_file 2", int64(4096), "inactive_file_x 3\n")
	f.Fuzz(func(t *testing.T, before string, number int64, after string) {
		const key = "\ninactive_file "
		if got := numberAfter(fmt.Sprint(before, key, number, "\n", after), key); got != number && !strings.Contains(before, key) {
			t.Fatalf("got %d", got)
		}
	})
}

func FuzzRuntimeError(f *testing.F) {
	f.Add(`failed: OCI runtime create failed: runc create failed: exec: "x": executable file not found in $PATH: unknown`)
	f.Fuzz(func(t *testing.T, text string) {
		err := classify(errors.New(text))
		refusal, isRefusal := errors.AsType[*Refusal](err)
		if !strings.Contains(text, err.Error()) || isRefusal && (refusal.Code < 126 || refusal.Code > 128 || !strings.Contains(text, "OCI runtime")) {
			t.Fatalf("got %#v", err)
		}
	})
}
