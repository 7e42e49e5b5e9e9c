package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/link"
)

// disableCopyOnWrite keeps Btrfs from taking a new block for every write to a file, which must be empty.
func disableCopyOnWrite(image *os.File) {
	const noCopyOnWrite = 0x00800000 // FS_NOCOW_FL
	if flags, err := unix.IoctlGetUint32(int(image.Fd()), unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(int(image.Fd()), unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite)) // other filesystems refuse it
	}
}

// newImage makes an empty file, locked, that no later process keeps. The caller removes it.
func (v *volume) newImage(id string) (*os.File, error) {
	if err := os.MkdirAll(v.path(""), 0o700); err != nil {
		return nil, err
	}
	if err := errors.Join(fsutil.SyncDir(v.dir), fsutil.Remove(v.path(id+partialSuffix))); err != nil {
		return nil, err
	}
	image, err := fsutil.Lock(v.path(id + partialSuffix))
	if err != nil {
		return nil, err
	}
	disableCopyOnWrite(image)
	v.step()
	return image, nil
}

// build makes an image, and gives it its name only once it is whole and on the disk.
func (v *volume) build(id, suffix string, fill func(image *os.File) error) error {
	image, err := v.newImage(id)
	if err != nil {
		return err
	}
	defer os.Remove(image.Name())
	defer image.Close()
	if err := fill(image); err != nil {
		return err
	}
	return v.finish(image, id+suffix)
}

// finish puts an image on the disk, and then gives it its name.
func (v *volume) finish(image *os.File, name string) error {
	if err := image.Sync(); err != nil {
		return err
	}
	dropFromCache(image)
	return v.rename(image.Name(), v.path(name))
}

// stage builds an image that is to become the volume's content.
func (v *volume) stage(id string, sizeMiB int, fill func(image *os.File) error) error {
	return v.build(id, stagedSuffix, func(image *os.File) error {
		if err := v.enlarge(image, sizeMiB); err != nil {
			return err
		}
		return fill(image)
	})
}

func (v *volume) has(name string) bool { return exists(v.path(name)) }

// install makes a staged image the content. The image that it replaces stays, as a snapshot.
func (v *volume) install(ref link.VolumeRef, id string) error {
	if v.record.Content == id {
		return v.renameStaged(id)
	}
	if err := v.mustBeFree(); err != nil {
		return err
	}
	info, err := os.Stat(v.path(id + stagedSuffix))
	if err != nil {
		return fmt.Errorf("the new content is gone from the node: %w", err)
	}
	if v.record.Superblock != nil {
		v.abandonGrowth()
	}
	v.set(func() { v.usage = volumeUsage{} })
	if err := v.commit(record{VolumeRef: ref, SizeMiB: int(info.Size() >> 20), Content: id, Replaced: v.record.Content}); err != nil {
		return err
	}
	return v.renameStaged(id)
}

// renameStaged gives the image that a record names its final name.
func (v *volume) renameStaged(id string) error {
	if v.has(id + imageSuffix) {
		return nil
	}
	return v.rename(v.path(id+stagedSuffix), v.path(id+imageSuffix))
}

// format leaves the inode tables unwritten, since a new image reads as zeros. With meta_bg, growing moves no block that is in use.
func (v *volume) format(ctx context.Context, image *os.File) error {
	return v.runTool(ctx, image, v.tools.Mkfs, "-q", "-F", "-b", "4096", "-i", "8192", "-I", "256", "-m", "0",
		"-O", "has_journal,metadata_csum,64bit,meta_bg,^resize_inode", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard")
}

// runTool runs a program on an image, to its end even if this process dies: it gets no signal, and writes to no pipe.
func (v *volume) runTool(ctx context.Context, image *os.File, program string, args ...string) error {
	info, err := image.Stat()
	err = errors.Join(err, ctx.Err())
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	output := os.NewFile(uintptr(fd), "output")
	defer output.Close()
	tool := exec.Command(program, append(args, "/proc/self/fd/3")...)
	tool.ExtraFiles, tool.Stdout, tool.Stderr, tool.SysProcAttr = []*os.File{image}, output, output, &syscall.SysProcAttr{Setsid: true}
	v.step()
	if err := tool.Run(); err != nil {
		text, _ := io.ReadAll(io.NewSectionReader(output, 0, 1000))
		return fmt.Errorf("%s: %w: %s", filepath.Base(program), err, bytes.Join(bytes.Fields(text), []byte(" ")))
	}
	v.step()
	// A tool may punch holes, or cut off an end that is too short to use.
	return unix.Fallocate(int(image.Fd()), 0, 0, info.Size())
}
