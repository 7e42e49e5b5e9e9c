package disk

import (
	"fmt"
	"os"
	"testing"

	"github.com/zero/zero/internal/must"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// EXT4_IOC_SHUTDOWN, and its flag that drops all that is not yet on the disk.
const shutdownRequest, withoutFlush = 0x8004587d, 2

func TestWhatWasAcknowledgedSurvivesAPowerCut(t *testing.T) {
	machine := newNode(t)
	disks, n := machine.open(), newNode(t)
	disk := must.Get(attach(disks, 96)) // the node's own disk is a volume, so that it can be cut off
	must.Succeed(os.Symlink(disk, string(n)+"/volumes"))
	cutPower := func() *Volumes {
		top := must.Get(os.Open(disk))
		must.Succeed(unix.IoctlSetPointerInt(int(top.Fd()), shutdownRequest, withoutFlush))
		top.Close()
		must.Succeed(fsutil.Remove(string(n) + "/mounts"))
		must.Succeed(disks.Release(ref.ID, "pod"))
		lab.Eventually(t, func() error {
			if loops := sealed.Loops(string(machine)); len(loops) > 0 {
				return fmt.Errorf("still attached: %v", loops)
			}
			return nil
		})
		must.Get(attach(disks, 96))
		return n.open()
	}

	dir := n.prepare()
	must.Succeed(fsutil.SyncDir(dir + "/file"))
	all := cutPower()
	if got := read(must.Get(attach(all, 16))); got != "old" {
		t.Errorf("a file that was synced holds %q", got)
	}

	// An agent died between giving the snapshot its name and syncing that.
	v := all.volume(ref.ID)
	must.Succeed(v.rename(v.path("first"+imageSuffix), v.path("first"+partialSuffix)))
	must.Succeed(os.Rename(v.path("first"+partialSuffix), v.path("first"+imageSuffix)))
	must.Get(n.open().Snapshot(ctx, ref.ID, "first", noProgress))
	all = cutPower()
	if !v.has("first" + imageSuffix) {
		t.Error("a snapshot that was reported is gone")
	}

	must.Get(all.Snapshot(ctx, ref.ID, "second", noProgress))
	must.Succeed(all.DeleteSnapshot(ctx, ref.ID, "second"))
	cutPower()
	if v.has("second" + imageSuffix) {
		t.Error("a deleted snapshot is back, and nothing lists it")
	}
}
