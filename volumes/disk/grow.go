package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// Where ext4 keeps its superblock.
const superblockOffset, superblockBytes = 1024, 1024

// grow works on the unmounted image, which any kernel allows.
//
// The tools write the superblock a few bytes at a time, and cannot open an image where that was cut short.
// So the record keeps the old one until they are done, and each attempt starts from it.
func (v *volume) grow(ctx context.Context, content string, sizeMiB int) error {
	image, err := awaitImage(ctx, content)
	if err != nil {
		return err
	}
	defer image.Close()
	if err := v.enlarge(image, sizeMiB); err != nil {
		return err
	}
	next := v.record
	if next.Superblock != nil {
		_, err = image.WriteAt(next.Superblock, superblockOffset)
	} else {
		next.Superblock = make([]byte, superblockBytes)
		_, err = image.ReadAt(next.Superblock, superblockOffset)
		if err == nil {
			err = v.commit(next)
		}
	}
	if err != nil {
		return err
	}
	if err := v.checkAndResize(ctx, image); err != nil {
		return fmt.Errorf("%w; if this goes on, run e2fsck on %s, or restore a snapshot", err, content)
	}
	next.SizeMiB, next.Superblock = sizeMiB, nil
	return v.commit(next)
}

// abandonGrowth puts the old superblock back before the content becomes a snapshot. If it cannot, a tool is still at work, and will finish.
func (v *volume) abandonGrowth() {
	if image, err := lockImage(v.contentPath()); err == nil {
		defer image.Close()
		_, _ = image.WriteAt(v.record.Superblock, superblockOffset)
		_ = image.Sync()
	}
}

// checkAndResize checks an image's filesystem, and grows it to the image's length.
// The check also repairs the counts and bitmaps that growing leaves wrong when it is cut short.
func (v *volume) checkAndResize(ctx context.Context, image *os.File) error {
	const errorsCorrected = 1
	err := v.runTool(ctx, image, v.tools.Fsck, "-f", "-p")
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != errorsCorrected) {
		return err
	}
	if err := v.runTool(ctx, image, v.tools.Resize, "-f"); err != nil {
		return err
	}
	return image.Sync()
}
