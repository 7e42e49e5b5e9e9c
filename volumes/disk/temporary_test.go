package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

// mountTemporary gives the path of a new filesystem, whose size is more than a small node has.
func (n node) mountTemporary(all *Temporaries, name string) string {
	must.Succeed(all.Mount(ctx, string(n)+"/pods/"+name, 1024))
	return string(n) + "/pods/" + name
}

// running opens a node's temporary filesystems and looks after them, as an agent does, until it is stopped.
func (n node) running(t *testing.T) (all *Temporaries, stop func()) {
	all = n.openTemporaries()
	running, cancel := context.WithCancel(ctx)
	var run sync.WaitGroup
	run.Go(func() { all.Run(running) })
	stop = func() {
		cancel()
		run.Wait()
		all.Close()
	}
	t.Cleanup(stop)
	return all, stop
}

var mebibyte = bytes.Repeat([]byte("0123456789abcdef"), 1<<16)

// fill appends to a file until ENOSPC. All that was taken must then reach the disk, and read back from it.
func fill(t *testing.T, path string) (sizeMiB int) {
	t.Helper()
	file := must.Get(os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600))
	defer file.Close()
	size := must.Get(file.Stat()).Size()
	var err error
	for err == nil {
		_, err = file.WriteAt(mebibyte[size%(1<<20):], size)
		size = must.Get(file.Stat()).Size()
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling %s: %v", path, err)
	}
	must.Do(t, file.Sync())
	dropFromCache(file)
	for chunk := range slices.Chunk(must.Get(io.ReadAll(file)), 1<<20) {
		if !bytes.HasPrefix(mebibyte, chunk) {
			t.Fatalf("%s does not read back", path)
		}
	}
	return int(size >> 20)
}

// fillTo waits until a file can be made this long.
func fillTo(t *testing.T, path string, sizeMiB int) {
	t.Helper()
	lab.Eventually(t, func() error {
		if got := fill(t, path); got < sizeMiB {
			return fmt.Errorf("%s takes only %d MiB", path, got)
		}
		return nil
	})
}

// awaitRoom waits until a filesystem offers at least some MiB, and less than others.
func awaitRoom(t *testing.T, dir string, least, less int64) {
	t.Helper()
	lab.Eventually(t, func() error {
		if free, _, err := hostSpace(dir); err != nil || free>>20 < least || free>>20 >= less {
			return fmt.Errorf("%s has %d MiB free: %v", dir, free>>20, err)
		}
		return nil
	})
}

func mustBeSound(t *testing.T, all *Temporaries, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		if err := all.Failure(dir); err != nil || !all.Has(dir) {
			t.Errorf("%s is broken or unknown: %v", dir, err)
		}
	}
}

// takeAll preallocates all that the node's own disk has free.
func (n node) takeAll() (giveBack func()) {
	file := must.Get(unnamedFile(string(n)))
	for offset, step := int64(0), int64(1<<20); step >= blockSize; {
		if unix.Fallocate(int(file.Fd()), 0, offset, step) == nil {
			offset += step
		} else {
			step /= 16
		}
	}
	return func() { file.Close() }
}

func TestAFullNodeRefusesWritesAndRecovers(t *testing.T) {
	t.Parallel()
	n := newSmallNode(t, 64)
	all, _ := n.running(t)
	greedy, other := n.mountTemporary(all, "greedy"), n.mountTemporary(all, "other")
	fillTo(t, greedy+"/file", 50) // far more than an even share
	fill(t, other+"/file")
	must.Succeed(os.Remove(greedy + "/file"))
	fillTo(t, other+"/file", 50)
	mustBeSound(t, all, greedy, other)

	must.Succeed(errors.Join(all.Remove(greedy), fsutil.Remove(other), all.Sweep()))
	if left := must.Get(os.ReadDir(all.dir)); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
	awaitRoom(t, string(n), 50, 64)
}

func TestSharesHoldWithNoAgentAndPassToTheNext(t *testing.T) {
	t.Parallel()
	n := newSmallNode(t, 64)
	all, stop := n.running(t)
	first, second, gone := n.mountTemporary(all, "first"), n.mountTemporary(all, "second"), n.mountTemporary(all, "gone")
	stop()
	// What is preallocated takes nothing of the host yet, and must still be there when it is written.
	must.Succeed(reserveIn(first, 10))
	if total := fill(t, first+"/file") + fill(t, second+"/file") + fill(t, gone+"/file"); total < 30 {
		t.Errorf("they took only %d MiB", total)
	}
	must.Succeed(fsutil.Remove(gone))
	lab.Eventually(t, func() error {
		if devices := loopsByFileName()["gone"]; len(devices) > 0 && openLoopOf(all.imagePath(gone), devices).Close() == nil {
			return errors.New("it is still attached")
		}
		return nil
	})

	all, _ = n.running(t)
	if images := must.Get(os.ReadDir(all.dir)); len(images) != 2 {
		t.Errorf("want the images of the two that are in use: %v", images)
	}
	must.Succeed(os.Remove(first + "/file"))
	fillTo(t, second+"/file", 40)
	fill(t, second+"/file")
	reserved := must.Get(os.OpenFile(first+"/reserved", os.O_WRONLY, 0))
	defer reserved.Close()
	must.Get(reserved.Write(bytes.Repeat(mebibyte, 10)))
	must.Do(t, reserved.Sync())
	mustBeSound(t, all, first, second)
}

func TestAnImageWithNoNameIsAdoptedByItsDevice(t *testing.T) {
	t.Parallel()
	n := newSmallNode(t, 64)
	giveBack := n.takeAll() // an upgrade must work on a full disk too
	all, _ := n.running(t)
	giveBack()
	image, dir := must.Get(unnamedFile(string(n))), string(n)+"/pods/old"
	firstRelease := blanks{dir: string(n), mkfs: "/sbin/mkfs.ext4", bySize: map[int][]extent{}}
	must.Succeed(errors.Join(firstRelease.writeTo(ctx, image, 1024), os.MkdirAll(dir, 0o700)))
	device := must.Get(attachLoop(image, discardingLoop))
	must.Succeed(errors.Join(unix.Mount(device.Name(), dir, "ext4", 0, "noinit_itable"), device.Close(), image.Close()))
	number := func(path string) uint64 { return must.Get(os.Stat(path)).Sys().(*syscall.Stat_t).Dev }
	if all.AdoptUnnamed(dir, number(string(n))) == nil {
		t.Error("an image with a name was adopted as one without")
	}
	must.Succeed(all.AdoptUnnamed(dir, number(dir)))
	awaitRoom(t, dir, 30, 64)
	fillTo(t, dir+"/file", 50)
	mustBeSound(t, all, dir)
}

func TestSharesFollowWhatOthersTakeOfTheDisk(t *testing.T) {
	t.Parallel()
	n := newSmallNode(t, 128)
	all, _ := n.running(t)
	dir := n.mountTemporary(all, "pod")
	volumes := must.Get(OpenVolumes(string(n)+"/volumes", string(n)+"/mounts", Tools{Mkfs: "/sbin/mkfs.ext4"}, all))
	must.Succeed(reserveIn(dir, 70))
	if err := failure(attach(volumes, 64)); err == nil || !strings.Contains(err.Error(), "to spare") {
		t.Errorf("a volume in room that a layer is owed: %v", err)
	}
	must.Succeed(os.Remove(dir + "/reserved"))
	must.Get(attach(volumes, 64))
	if free, _, _ := hostSpace(dir); free > 64<<20 {
		t.Errorf("beside a new volume, the layer still has %d MiB", free>>20)
	}

	mustBeSound(t, all, dir)
	giveBack := n.takeAll()
	awaitRoom(t, dir, 0, 1)
	fill(t, dir+"/file")
	if err := all.Mount(ctx, string(n)+"/pods/new", 16); !errors.Is(err, unix.ENOSPC) || !strings.Contains(err.Error(), "disk is full") {
		t.Errorf("a new filesystem on a full disk: %v", err)
	}
	giveBack()
	fillTo(t, dir+"/file", 30)
}

func TestTheBallastTakesDirtyPagesWhenTheDiskFillsAtOnce(t *testing.T) {
	t.Parallel()
	n := newSmallNode(t, 128)
	all := n.openTemporaries() // polled by hand, so that nothing comes between the steps
	defer all.Close()
	dir := n.mountTemporary(all, "pod")
	poll := func() {
		_, _, err := all.poll()
		must.Do(t, err)
	}
	poll()
	write(dir, "dirty")
	defer n.takeAll()()
	poll()
	mustBeSound(t, all, dir)
}

func TestAWriteToAFilesystemWithAShareIsAnEvent(t *testing.T) {
	t.Parallel()
	n := newSmallNode(t, 64)
	all := n.openTemporaries()
	defer all.Close()
	write(n.mountTemporary(all, "pod"), "word")
	waiting, cancel := context.WithTimeout(ctx, lab.Timeout)
	written := make(chan struct{})
	var forwarding sync.WaitGroup
	forwarding.Go(func() { all.writes.forward(waiting, written) })
	select {
	case <-written:
	case <-waiting.Done():
		t.Error("no event came")
	}
	cancel()
	forwarding.Wait()
}

func TestAFailedWriteToAnImageIsReported(t *testing.T) {
	t.Parallel()
	n := newSmallNode(t, 64)
	all, stop := n.running(t)
	dir := n.mountTemporary(all, "pod")
	stop()
	giveBack := n.takeAll()
	file := must.Get(os.Create(dir + "/file"))
	defer file.Close()
	must.Get(file.Write(bytes.Repeat(mebibyte, 8)))
	if file.Sync() == nil {
		t.Error("fsync succeeded on a full disk")
	}
	giveBack()
	all, _ = n.running(t)
	waiting, cancel := context.WithTimeout(ctx, lab.Timeout)
	defer cancel()
	if err := all.AwaitFailure(waiting, dir); err == nil || all.Failure(dir) == nil {
		t.Errorf("the next agent finds %v, and then %v", err, all.Failure(dir))
	}
}

func TestDeletedFilesLeaveTheNodesDiskAfterAVolume(t *testing.T) {
	n := newNode(t)
	volumes := n.open()
	all := volumes.temporaries
	defer all.Close()
	for name, useDevice := range map[string]func(){
		"now": func() {
			must.Get(attach(volumes, 16))
			must.Succeed(volumes.Release(ref.ID, "pod"))
		},
		"first-release": func() {
			image := must.Get(unnamedFile(string(n)))
			must.Succeed(image.Truncate(1 << 20))
			device := must.Get(attachLoop(image, anyLoop))
			must.Succeed(errors.Join(disableDiscard(device), device.Close(), image.Close()))
		},
	} {
		useDevice()
		dir := n.mountTemporary(all, name)
		must.Succeed(errors.Join(os.WriteFile(dir+"/file", bytes.Repeat(mebibyte, 8), 0o600), all.Failure(dir), os.Remove(dir+"/file")))
		lab.Eventually(t, func() error {
			if stored := must.Get(all.find(dir).measure()).stored; stored > 4<<20 {
				return fmt.Errorf("%s: the image keeps %d bytes", name, stored)
			}
			return nil
		})
	}
}

func TestSharesNeverPassTheRoom(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		room, demands := random.Int64N(1<<random.IntN(40)), make([]demand, random.IntN(20))
		var wanted, given int64
		for i := range demands {
			demands[i] = demand{bytes: random.Int64N(1 << random.IntN(36)), writer: random.IntN(4) == 0}
			wanted += demands[i].bytes
		}
		for i, share := range divide(room, demands) {
			given += share
			least := min(demands[i].bytes, room/2/int64(len(demands))*7/8)
			if share > demands[i].bytes || share < least || wanted <= room && share != demands[i].bytes {
				t.Fatalf("of %d for %v, number %d gets %d", room, demands, i, share)
			}
		}
		if given > room {
			t.Fatalf("of %d for %v, they get %d", room, demands, given)
		}
	}
}

// BenchmarkRebalance is what a container's start pays on a node with 200 others.
func BenchmarkRebalance(b *testing.B) {
	n := newNode(b)
	all := n.openTemporaries()
	defer all.Close()
	for i := range 200 {
		n.mountTemporary(all, strconv.Itoa(i))
	}
	for b.Loop() {
		must.Succeed(all.rebalance(0))
	}
}
