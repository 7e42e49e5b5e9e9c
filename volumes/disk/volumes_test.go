package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) {
	switch args := append(os.Args, ""); args[1] {
	case "thaw":
		must.Succeed(ThawAfterParent())
	case "crash":
		crash(node(args[2]), args[3], args[4])
	default:
		sealed.Main(m)
	}
}

var (
	ctx = context.Background()
	ref = link.VolumeRef{ID: "v", Namespace: "default", Name: "db.0.data"}
)

func noProgress(string) {}

// node is a directory that holds volumes and their mount points.
type node string

func newNode(t testing.TB) node {
	dir := must.Get(os.MkdirTemp("", "node"))
	t.Cleanup(func() { must.Succeed(fsutil.Remove(dir)) })
	return node(dir)
}

func (n node) open() *Volumes {
	tools := Tools{"/sbin/mkfs.ext4", "/sbin/e2fsck", "/sbin/resize2fs", []string{"/proc/self/exe", "thaw"}}
	return must.Get(OpenVolumes(string(n)+"/volumes", string(n)+"/mounts", tools, n.openTemporaries()))
}

func (n node) openTemporaries() *Temporaries {
	return must.Get(OpenTemporaries(string(n)+"/layers", string(n)+"/pods", "/sbin/mkfs.ext4"))
}

// newSmallNode is a node with a disk of its own, which a test may fill.
func newSmallNode(t *testing.T, sizeMiB int) node {
	machine := newNode(t)
	disks, dir := machine.openTemporaries(), string(machine)+"/pods/node"
	t.Cleanup(disks.Close)
	must.Succeed(disks.Mount(ctx, dir, sizeMiB))
	return node(dir)
}

func attach(all *Volumes, sizeMiB int) (string, error) {
	return all.Attach(ctx, podRequest(sizeMiB), noProgress)
}

func podRequest(sizeMiB int) AttachRequest {
	return AttachRequest{PodVolume: link.PodVolume{VolumeRef: ref, SizeMiB: sizeMiB}, Holder: "pod",
		Owner: func() (fsutil.Owner, error) { return fsutil.Owner{UID: 7, GID: 7}, nil }}
}

// attachSeeded attaches the volume as a pod does whose image has a file there.
func attachSeeded(all *Volumes, word string) (string, error) {
	request := podRequest(16)
	request.Seed = func(dir string) error {
		must.Succeed(os.WriteFile(dir+"/file", []byte("torn"), 0o600))
		all.step()
		write(dir, word)
		return nil
	}
	return all.Attach(ctx, request, noProgress)
}

func content(word string) []byte { return []byte(strings.Repeat(word, 100_000)) }

func write(dir, word string) { must.Succeed(os.WriteFile(dir+"/file", content(word), 0o600)) }

// read is the word that a directory's file repeats, if that is whole.
func read(dir string) string {
	data, err := os.ReadFile(dir + "/file")
	if err != nil {
		return ""
	}
	if word := string(data[:len(data)/100_000]); len(data) > 0 && string(content(word)) == string(data) {
		return word
	}
	return "something torn"
}

func readSnapshot(all *Volumes, id string) (word string) {
	must.Succeed(all.Read(ctx, ref.ID, id, noProgress, func(dir string) error {
		word = read(dir)
		return nil
	}))
	return word
}

type change struct {
	do    func(*Volumes) error
	after string
	// images is how many there are in the end, and keeps the one that must hold "old".
	images int
	keeps  string
	// live means that a pod has the volume meanwhile.
	live bool
}

// changes are done to a volume of 16 MiB that holds "old", and has a snapshot of "new".
var changes = map[string]change{
	"create": {images: 1, do: func(all *Volumes) error { return failure(attach(all, 16)) }},
	"seed":   {images: 1, after: "new", do: func(all *Volumes) error { return failure(attachSeeded(all, "new")) }},
	"grow":   {images: 2, after: "old", do: func(all *Volumes) error { return failure(attach(all, 140)) }},
	"snapshot": {images: 3, after: "old", keeps: "second", live: true, do: func(all *Volumes) error {
		return failure(all.Snapshot(ctx, ref.ID, "second", noProgress))
	}},
	"export": {images: 2, after: "old", live: true, do: func(all *Volumes) error {
		return all.Read(ctx, ref.ID, "", noProgress, func(string) error {
			all.step()
			return nil
		})
	}},
	"restore": {images: 3, after: "new", keeps: ref.ID, do: func(all *Volumes) error {
		return failure(all.Restore(ctx, ref, "first", "restored", noProgress))
	}},
	"import": {images: 3, after: "new", keeps: ref.ID, do: func(all *Volumes) error {
		if v := all.volume(ref.ID); !v.has("imported"+stagedSuffix) && !v.has("imported"+imageSuffix) {
			must.Succeed(all.Stage(ctx, ref.ID, "imported", 16, func(dir string) (bool, error) {
				write(dir, "new")
				all.step()
				return false, nil
			}))
		}
		return failure(all.Install(ctx, ref, "imported"))
	}},
	"delete": {do: func(all *Volumes) error { return all.Delete(ctx, ref.ID) }},
}

func failure[T any](_ T, err error) error { return err }

// crash makes a change, and is killed at one of its steps.
func crash(n node, change, step string) {
	all, left := n.open(), must.Get(strconv.Atoi(step))
	all.step = func() {
		left--
		if left < 0 {
			must.Succeed(syscall.Kill(os.Getpid(), syscall.SIGKILL))
			select {}
		}
	}
	if change == "clone" {
		must.Get(all.Clone(ctx, clones, noProgress))
		return
	}
	must.Succeed(changes[change].do(all))
}

func (n node) prepare() (dir string) {
	all := n.open()
	dir = must.Get(attach(all, 16))
	write(dir, "new")
	must.Get(all.Snapshot(ctx, ref.ID, "first", noProgress))
	write(dir, "old")
	return dir
}

// checkReleased releases the volume, and checks that it is sound and that nothing else is left.
func (n node) checkReleased(t *testing.T, all *Volumes, images int) {
	t.Helper()
	must.Succeed(all.Sweep(func(string) bool { return false }, func(string) bool { return false }))
	lab.Eventually(t, func() error {
		if loops := sealed.Loops(string(n)); len(loops) > 0 {
			return fmt.Errorf("still attached: %v", loops)
		}
		if devices := must.Get(all.ownMapped()); len(devices) > 0 {
			return fmt.Errorf("still mapped: %v", devices)
		}
		return nil
	})
	if left := must.Get(filepath.Glob(string(n) + "/*/*")); len(left) != min(images, 1) {
		t.Errorf("left: %v", left)
	}
	if images == 0 {
		return
	}
	v := all.volume(ref.ID)
	if left := must.Get(filepath.Glob(v.path("*"))); len(left) != images+1 {
		t.Errorf("want %d images and a record: %v", images, left)
	}
	checkReserved(t, v)
	if output, err := exec.Command(all.tools.Fsck, "-fn", v.path(v.record.Content+imageSuffix)).CombinedOutput(); err != nil {
		t.Errorf("e2fsck: %v: %s", err, output)
	}
}

func checkReserved(t *testing.T, v *volume) {
	t.Helper()
	if reserved := v.describe(v.record.Content).Bytes; reserved < int64(v.record.SizeMiB)<<20 {
		t.Errorf("%d bytes are reserved for %d MiB", reserved, v.record.SizeMiB)
	}
}

func TestAKillAtAnyStepLeavesTheOldDataOrTheNew(t *testing.T) {
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for step, killed := 0, true; killed; step++ {
				n, held, before := newNode(t), "", ""
				isNew := name == "create" || name == "seed"
				if !isNew {
					held, before = n.prepare(), "old"
				}
				if !change.live {
					must.Succeed(n.open().Release(ref.ID, "pod"))
				}
				output, err := exec.Command("/proc/self/exe", "crash", string(n), name, strconv.Itoa(step)).CombinedOutput()
				killed = err != nil
				if killed && err.Error() != "signal: killed" || !killed && step == 0 {
					t.Fatalf("step %d: %v: %s", step, err, output)
				}
				if change.live {
					awaitWrite(t, held) // before any agent is back
				}

				all := n.open()
				if len(all.List()) > 0 && name != "seed" { // a pod with nothing to seed would make it an empty volume for good
					if got := read(must.Get(attach(all, 0))); got != before && got != change.after {
						t.Errorf("step %d left %q", step, got)
					}
					must.Succeed(all.Release(ref.ID, "pod"))
				} else if !isNew && name != "delete" {
					t.Fatalf("step %d left no volume", step)
				}
				must.Succeed(change.do(all))
				if name != "delete" {
					dir := must.Get(attach(all, 0))
					if got, owner := read(dir), must.Get(os.Stat(dir)).Sys().(*syscall.Stat_t).Uid; got != change.after || owner != 7 {
						t.Errorf("repeated after step %d, it left %q, owned by %d", step, got, owner)
					}
					if strings.HasPrefix(name, "grow") {
						must.Succeed(reserveIn(dir, 100))
					}
				}
				if change.keeps != "" && readSnapshot(all, change.keeps) != "old" {
					t.Errorf("step %d lost the old data", step)
				}
				n.checkReleased(t, all, change.images)
				must.Succeed(fsutil.Remove(string(n)))
			}
		})
	}
}

// awaitWrite fails if a filesystem stays frozen.
func awaitWrite(t *testing.T, dir string) {
	t.Helper()
	defer func() { must.Succeed(thawPath(dir)) }()
	wrote := make(chan error, 1)
	go func() { wrote <- os.WriteFile(dir+"/thawed", nil, 0o600) }()
	lab.Eventually(t, func() error {
		if len(wrote) == 0 {
			return errors.New("the volume is frozen")
		}
		return <-wrote
	})
}

func reserveIn(dir string, sizeMiB int) error {
	file := must.Get(os.Create(dir + "/reserved"))
	defer file.Close()
	return unix.Fallocate(int(file.Fd()), 0, 0, int64(sizeMiB)<<20)
}

func TestAVolumeTellsWhenItWasFrozen(t *testing.T) {
	n := newNode(t)
	n.prepare()
	all, before, during := n.open(), time.Now(), false
	if all.FrozenSince(ref.ID, before) {
		t.Error("it is frozen before any snapshot")
	}
	all.step = func() { during = during || all.FrozenSince(ref.ID, time.Now()) }
	must.Get(all.Snapshot(ctx, ref.ID, "second", noProgress))
	if !during || !all.FrozenSince(ref.ID, before) || all.FrozenSince(ref.ID, time.Now()) {
		t.Errorf("frozen during the snapshot: %t; since before it: %t", during, all.FrozenSince(ref.ID, before))
	}
	n.checkReleased(t, all, 3)
}

func TestTheNextAgentThawsWhatNothingElseDid(t *testing.T) {
	n := newNode(t)
	dir := must.Get(os.Open(n.prepare()))
	must.Succeed(unix.IoctlSetInt(int(dir.Fd()), freezeRequest, 0))
	dir.Close()
	all := n.open()
	awaitWrite(t, dir.Name())
	n.checkReleased(t, all, 2)
}

func TestGrowingIsFinishedWhereverItsToolDies(t *testing.T) {
	// The superblock is written with the first of these calls, and all else with the second.
	for call, stride := range map[string]int{"write": 1, "pwrite64": 3} {
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			for at, killed := 1, true; killed; at += stride {
				n := newNode(t)
				n.prepare()
				all := n.open()
				must.Succeed(all.Release(ref.ID, "pod"))
				all.tools.Resize = string(n) + "/resize"
				script := fmt.Sprintf("#!/bin/sh\nexec strace -o /dev/null -e inject=%s:signal=KILL:when=%d /sbin/resize2fs \"$@\"\n",
					call, at)
				// A fork would hold a file written here busy.
				must.Get(exec.Command("sh", "-c", `printf %s "$0" >"$1"; chmod +x "$1"`, script, all.tools.Resize).Output())
				err := failure(attach(all, 140))
				killed = err != nil
				if killed && !strings.Contains(err.Error(), "signal: killed") || !killed && at == 1 {
					t.Fatalf("at call %d: %v", at, err)
				}
				all = n.open()
				dir := must.Get(attach(all, 16))
				if read(dir) != "old" || all.List()[0].SizeMiB != 140 || reserveIn(dir, 100) != nil {
					t.Errorf("after call %d it holds %q, and is %+v", at, read(dir), all.List())
				}
				n.checkReleased(t, all, 2)
				must.Succeed(fsutil.Remove(string(n)))
			}
		})
	}
}

func TestAnImageIsNeverAttachedTwice(t *testing.T) {
	n := newNode(t)
	stillOpen := must.Get(os.Open(n.prepare())) // keeps the filesystem alive once it is unmounted
	all := n.open()
	if _, err := all.Attach(ctx, AttachRequest{PodVolume: link.PodVolume{VolumeRef: ref}, Holder: "other"}, noProgress); err == nil ||
		all.Delete(ctx, ref.ID) == nil {
		t.Error("a volume was taken from its pod")
	}
	must.Succeed(all.Release(ref.ID, "pod"))
	if got, loops := read(must.Get(attach(all, 16))), sealed.Loops(string(n)); got != "old" || len(loops) != 1 {
		t.Errorf("it holds %q, on %v", got, loops)
	}
	stillOpen.Close()
	n.checkReleased(t, all, 2)
}

func TestHoldersOfASharedVolumeComeAndGo(t *testing.T) {
	n := newNode(t)
	all, seeded := n.open(), 0
	share := func(holder string, sizeMiB int) (string, error) {
		request := podRequest(sizeMiB)
		request.Holder, request.Shared = holder, true
		request.Seed = func(string) error {
			seeded++
			return nil
		}
		return all.Attach(ctx, request, noProgress)
	}
	write(must.Get(share("first", 16)), "old")
	must.Get(share("second", 16))
	must.Succeed(all.Release(ref.ID, "first"))

	all = n.open()
	third := must.Get(share("third", 16))
	must.Succeed(all.Sweep(func(holder string) bool { return holder == "third" }, func(string) bool { return false }))
	must.Get(all.Snapshot(ctx, ref.ID, "copy", noProgress))
	if loops := sealed.Loops(string(n)); read(third) != "old" || readSnapshot(all, "copy") != "old" || len(loops) != 1 || seeded != 1 {
		t.Errorf("it holds %q, on %v, and was seeded %d times", read(third), loops, seeded)
	}
	if err := failure(share("larger", 24)); (err == nil) != CanGrowMounted() {
		t.Errorf("growing it under its pod: %v", err)
	}
	if failure(all.Restore(ctx, ref, "copy", "restored", noProgress)) == nil {
		t.Error("a volume was changed under its pod")
	}
	must.Succeed(errors.Join(all.Release(ref.ID, "third"), all.Release(ref.ID, "larger")))
	if dir := must.Get(share("pod", 32)); read(dir) != "old" || all.List()[0].SizeMiB != 32 {
		t.Errorf("once grown it holds %q, and is %+v", read(dir), all.List())
	}
	must.Succeed(all.Sweep(func(string) bool { return true }, func(string) bool { return false }))
	n.checkReleased(t, all, 2)
}

func TestNothingInAVolumeGivesItsSpaceBack(t *testing.T) {
	n := newNode(t)
	all := n.open()
	dir := must.Get(attach(all, 64))
	// Writing into small unwritten extents is what makes ext4 zero their neighbours.
	for i := range 200 {
		file := must.Get(os.Create(fmt.Sprint(dir, "/", i)))
		must.Succeed(unix.Fallocate(int(file.Fd()), 0, 0, 32<<10))
		must.Get(file.WriteAt([]byte("x"), 16<<10))
		must.Succeed(errors.Join(file.Sync(), file.Close()))
	}
	output, _ := exec.Command("/sbin/fstrim", filepath.Dir(dir)).CombinedOutput()
	if !strings.Contains(string(output), "not supported") {
		t.Errorf("fstrim: %s", output)
	}
	checkReserved(t, all.volume(ref.ID))
	n.checkReleased(t, all, 1)
}

func TestAVolumeThatIsOutOfInodesSaysSo(t *testing.T) {
	all := newNode(t).open()
	dir := must.Get(attach(all, 16))
	defer func() { must.Do(t, all.Sweep(func(string) bool { return false }, func(string) bool { return false })) }()
	for i := 0; os.WriteFile(fmt.Sprint(dir, "/", i), nil, 0o600) == nil; {
		i++
	}
	must.Do(t, all.Sweep(func(string) bool { return true }, func(string) bool { return false }))
	if status := all.List()[0]; status.InodesPercent != 100 || status.UsedMiB > 12 {
		t.Errorf("a volume of empty files is reported as %+v", status)
	}
}

func TestAFullHostDiskHarmsNoVolume(t *testing.T) {
	n := newSmallNode(t, 128)
	all := n.open()
	dir := must.Get(attach(all, 64))
	must.Succeed(os.WriteFile(dir+"/large", content(strings.Repeat("x", 300)), 0o600))
	must.Get(all.Snapshot(ctx, ref.ID, "first", noProgress))
	tooLarge := func(what string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "to spare") {
			t.Errorf("%s: %v", what, err)
		}
	}
	tooLarge("a snapshot", failure(all.Snapshot(ctx, ref.ID, "second", noProgress)))
	if CheckSnapshotTarget() != nil { // otherwise it copies nothing
		tooLarge("an export", all.Read(ctx, ref.ID, "", noProgress, nil))
	}
	tooLarge("a restore", failure(all.Restore(ctx, ref, "first", "restored", noProgress)))
	tooLarge("growing", failure(attach(all, 128)))

	dir = must.Get(attach(all, 64))
	if err := os.WriteFile(string(n)+"/volumes/.filler", make([]byte, 64<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the host's disk: %v", err)
	}
	write(dir, strings.Repeat("y", 200))
	must.Succeed(all.Release(ref.ID, "pod"))
	all = n.open()
	dir = must.Get(attach(all, 64))
	if read(dir) != strings.Repeat("y", 200) {
		t.Error("what was written while the host's disk was full is lost")
	}
	must.Succeed(errors.Join(all.Release(ref.ID, "pod"), all.DeleteSnapshot(ctx, ref.ID, "first"), all.Delete(ctx, ref.ID)))
}

func TestAVolumeOfANewerFormatIsLeftAlone(t *testing.T) {
	n := newNode(t)
	n.prepare()
	all := n.open()
	must.Succeed(all.Release(ref.ID, "pod"))
	must.Succeed(os.WriteFile(all.volume(ref.ID).path(recordName), []byte(`{"format": 2}`), 0o600))
	all = n.open()
	if len(all.List()) > 0 || failure(attach(all, 16)) == nil || readSnapshot(all, ref.ID) != "old" {
		t.Error("it was used, or made anew")
	}
	v := all.volume(ref.ID)
	must.Succeed(os.Rename(v.path("first"+imageSuffix), v.path("first"+stagedSuffix))) // the record may name it as the content
	must.Succeed(all.Sweep(nil, func(string) bool { return false }))
	if !v.has("first" + stagedSuffix) {
		t.Error("one of its images was removed")
	}
}
