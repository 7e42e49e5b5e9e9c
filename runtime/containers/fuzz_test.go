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
		failure, isRefusal := errors.AsType[*StartError](err)
		if !strings.Contains(text, err.Error()) ||
			isRefusal && (failure.Code < 126 || failure.Code > 128 || !strings.Contains(text, "OCI runtime")) {
			t.Fatalf("got %#v", err)
		}
	})
}

func FuzzSocketTable(f *testing.F) {
	f.Add("Num RefCount Protocol Flags Type St Inode Path\n0: 2 0 0 1 01 5 /run/other\n0: 3 0 0 1 03 6", uint32(7))
	f.Fuzz(func(t *testing.T, others string, inode uint32) {
		const path = "/run/shim"
		found := boundTo(fmt.Sprintf("%s\n0: 2 0 10000 1 01 %5d %s\n", others, inode, path), map[string]bool{path: true})
		if !found[fmt.Sprintf("socket:[%d]", inode)] || len(found) > 1+strings.Count(others, path) {
			t.Fatalf("it finds %v", found)
		}
	})
}
