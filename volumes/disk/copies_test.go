package disk

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
)

// clones copy the volume, and its snapshot at a larger size.
var clones = []link.Operation{
	{ID: "one", Volume: link.VolumeRef{ID: "x"}, Source: ref.ID, SizeMiB: 16, Image: "sha256:1"},
	{ID: "two", Volume: link.VolumeRef{ID: "y"}, Source: ref.ID, SizeMiB: 20, Snapshot: "first"},
}

func readClone(all *Volumes, id string) (word string) {
	must.Succeed(all.Read(ctx, id, "", noProgress, func(dir string) error {
		word = read(dir)
		return nil
	}))
	return word
}

// The last steps are those of a move's install too.
func TestClonesAreFinishedAfterAKillAtAnyStep(t *testing.T) {
	t.Parallel()
	for step, killed := 0, true; killed; step++ {
		n := newNode(t)
		held := n.prepare()
		output, err := exec.Command("/proc/self/exe", "crash", string(n), "clone", strconv.Itoa(step)).CombinedOutput()
		killed = err != nil
		if killed && err.Error() != "signal: killed" || !killed && step == 0 {
			t.Fatalf("step %d: %v: %s", step, err, output)
		}
		awaitWrite(t, held)
		all := n.open()
		must.Get(all.Clone(ctx, clones, noProgress))
		if got := read(held) + readClone(all, "x") + readClone(all, "y"); got != "oldoldnew" || !all.KeptImages()["sha256:1"] {
			t.Errorf("step %d left %q, over %v", step, got, all.KeptImages())
		}
		for _, order := range clones {
			checkReserved(t, all.volume(order.Volume.ID))
			must.Succeed(all.Delete(ctx, order.Volume.ID))
		}
		n.checkReleased(t, all, 2)
		must.Succeed(fsutil.Remove(string(n)))
	}
}

func TestClonesThatDoNotAllFitLeaveNone(t *testing.T) {
	n := newSmallNode(t, 64)
	n.prepare()
	all := n.open()
	if _, err := all.Clone(ctx, append(clones[:1:1], link.Operation{ID: "two", Volume: link.VolumeRef{ID: "y"}, Source: ref.ID, SizeMiB: 64,
		Snapshot: "first"}), noProgress); err == nil || !strings.Contains(err.Error(), "to spare") {
		t.Errorf("want a refusal for lack of room, and got %v", err)
	}
	must.Succeed(all.Sweep(func(string) bool { return false }, func(string) bool { return false }))
	if left := must.Get(filepath.Glob(string(n) + "/volumes/*")); len(left) != 1 {
		t.Errorf("left: %v", left)
	}
}

func TestHoldersComeAndGoWhileAVolumeIsReadLive(t *testing.T) {
	n := newNode(t)
	n.prepare()
	all := n.open()
	for _, word := range []string{"one", "two"} { // first a pod has the volume, and then none has
		live := must.Get(all.OpenLive(ctx, ref.ID))
		dir := fmt.Sprint("/proc/self/fd/", live.Dir.Fd())
		must.Succeed(all.Release(ref.ID, "pod"))
		write(must.Get(attach(all, 16)), word)
		if err := live.WhileFree(ctx, func() error { return nil }); err == nil {
			t.Error("it counts as free while a pod has it")
		}
		must.Succeed(all.Release(ref.ID, "pod"))
		must.Succeed(live.WhileFree(ctx, func() error { return nil }))
		if got, err := read(dir), os.Remove(dir+"/file"); got != word || !errors.Is(err, syscall.EROFS) {
			t.Errorf("it shows %q, and removing that gives %v", got, err)
		}
		live.Close()
	}
	n.checkReleased(t, all, 2)
}
