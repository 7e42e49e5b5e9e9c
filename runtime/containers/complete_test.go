package containers

import (
	"errors"
	"os"
	"testing"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/must"
)

func TestADirectoryThatBecomesALinkOnceItIsResolvedLeadsNowhere(t *testing.T) {
	s, outside := &Spec{Disk: t.TempDir()}, t.TempDir()
	etc := s.onDisk("root/etc")
	must.Do(t, errors.Join(os.MkdirAll(etc, 0o755), os.WriteFile(outside+"/passwd", nil, 0o600)))
	files := must.Get(os.OpenRoot(s.onDisk("root")))
	defer files.Close()
	dir, ok := s.inRoot("/etc")
	if !ok || dir != "etc" {
		t.Fatalf("/etc is resolved to %q", dir)
	}
	must.Do(t, errors.Join(os.Remove(etc), os.Symlink(outside, etc)))

	owner := fsutil.Owner{UID: os.Getuid(), GID: os.Getgid()}
	for i, err := range []error{
		makeMissingDir(files, dir+"/new", owner, owner), makeLink(files, dir+"/mtab", "/proc/mounts", owner),
		appendToPlainFile(files, dir+"/passwd", "user"),
	} {
		if err == nil {
			t.Errorf("write %d has succeeded", i)
		}
	}
	if entries := must.Get(os.ReadDir(outside)); len(entries) != 1 || len(must.Get(os.ReadFile(outside+"/passwd"))) > 0 {
		t.Errorf("it has written outside: %v", entries)
	}
}
