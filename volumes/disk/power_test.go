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
	disk := get(attach(disks, 96)) // the node's own disk is a volume, so that it can be cut off
	must.Do(t, os.Symlink(disk, string(n)+"/volumes"))
	cutPower := func() *Volumes {
		top := get(os.Open(disk))
		must.Do(t, unix.IoctlSetPointerInt(int(top.Fd()), shutdownRequest, withoutFlush))
		top.Close()
		must.Do(t, fsutil.Remove(string(n)+"/mounts"))
		must.Do(t, disks.Release(ref.ID, "pod"))
		lab.Eventually(t, func() error {
			if loops := sealed.Loops(string(machine)); len(loops) > 0 {
				return fmt.Errorf("still attached: %v", loops)
			}
			return nil
		})
		get(attach(disks, 96))
		return n.open()
	}

	dir := n.prepare()
	must.Do(t, fsutil.SyncDir(dir+"/file"))
	all := cutPower()
	if got := read(get(attach(all, 16))); got != "old" {
		t.Errorf("a file that was synced holds %q", got)
	}

	// An agent died between giving the snapshot its name and syncing that.
	v := all.volume(ref.ID)
	must.Do(t, v.rename(v.path("first"+kept), v.path("first"+partial)))
	must.Do(t, os.Rename(v.path("first"+partial), v.path("first"+kept)))
	get(n.open().Snapshot(ctx, ref.ID, "first", quietly))
	if all = cutPower(); !v.has("first" + kept) {
		t.Error("a snapshot that was reported is gone")
	}

	get(all.Snapshot(ctx, ref.ID, "second", quietly))
	must.Do(t, all.DeleteSnapshot(ctx, ref.ID, "second"))
	if cutPower(); v.has("second" + kept) {
		t.Error("a deleted snapshot is back, and nothing lists it")
	}
}
