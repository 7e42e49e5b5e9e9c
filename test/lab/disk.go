package lab

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/test/lab/sealed"
)

// mountDisk puts a filesystem of its own at Dir, on the host alone. It makes one the first time.
func (z *Zero) mountDisk(sizeMiB int) {
	z.t.Helper()
	if sizeMiB == 0 {
		return
	}
	if z.disk == "" {
		z.disk = z.Dir + ".ext4"
		Shell(z.t, z.Host, fmt.Sprintf("mkdir %s; /sbin/mkfs.ext4 -q -m 0 -E lazy_journal_init %s %dM", z.Dir, z.disk, sizeMiB))
	}
	Shell(z.t, z.Host, fmt.Sprintf("mount -o loop,noinit_itable %s %s", z.disk, z.Dir))
}

// dropUnsynced stops the filesystem dead, as a power cut does.
func (z *Zero) dropUnsynced() {
	z.t.Helper()
	if z.disk == "" {
		return
	}
	const shutdown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH
	dir, err := os.Open(z.Host.Path(z.Dir))
	z.must(err)
	defer dir.Close()
	z.must(unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, noLogFlush))
}

// thaw releases any volume that a power cut has caught in a snapshot. Frozen, it would outlive its host, and so would its writers.
func (z *Zero) thaw() {
	const fithaw = 0xc0045878
	volumes, _ := filepath.Glob(z.Host.Path("/run/zero/*/volumes/*"))
	for _, volume := range volumes {
		if dir, err := os.Open(volume); err == nil {
			_ = unix.IoctlSetInt(int(dir.Fd()), fithaw, 0) // most are not frozen
			dir.Close()
		}
	}
}

// releaseDisk ends the host, and waits until the kernel has let go of its disk.
func (z *Zero) releaseDisk() {
	z.t.Helper()
	if z.disk == "" {
		return
	}
	z.must(z.Host.Halt())
	z.Eventually(func() error {
		if loops := sealed.Loops(filepath.Dir(z.disk)); len(loops) > 0 {
			return fmt.Errorf("the disk is still in use: %v", loops)
		}
		return nil
	})
}

func (z *Zero) filler() string { return z.Host.Path(filepath.Join(z.Dir, "filler")) }

// FillDisk takes every free block of a disk that DiskMiB has made. Call it again to take what has been freed since.
func (z *Zero) FillDisk() {
	z.t.Helper()
	if z.disk == "" {
		z.t.Fatalf("only a disk of its own may be filled: set DiskMiB")
	}
	file, err := os.OpenFile(z.filler(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return // not even room for that
	}
	defer file.Close()
	for step := int64(1 << 30); step >= 1<<10; {
		info, err := file.Stat()
		z.must(err)
		if unix.Fallocate(int(file.Fd()), 0, info.Size(), step) != nil {
			step /= 32
		}
	}
}

// FreeDisk undoes FillDisk.
func (z *Zero) FreeDisk() {
	z.t.Helper()
	z.must(os.RemoveAll(z.filler()))
}
