package local

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/zero/zero/contract/dir"
	"github.com/zero/zero/schemas/unit"
)

// A run that fails, as on a full disk, never shows the end of its allocation.
func TestAnAllocatedFolderGoes(t *testing.T) {
	folder, release, err := lockFolder(filepath.Join(t.TempDir(), "z"))
	if err != nil {
		t.Fatal(err)
	}
	w, free := dir.Writer{Dir: folder},
		unit.Files{Contract: unit.Contract{Version: 1}, Unit: unit.Identity{ID: "i", Key: Name, Workload: Name}}
	held := free
	held.Allocation = &unit.Allocation{ID: "a", AllocatedAt: time.Now(), Generation: 1}
	err = errors.Join(w.Write(free), w.Write(held))
	release()
	if left, absent := os.ReadDir(string(folder)); err != nil || absent == nil {
		t.Fatalf("%v are left: %v", left, err)
	}
}
