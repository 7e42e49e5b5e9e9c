package disk

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// maxHeadroom bounds the twentieth of its disk that a node keeps for images, logs and its journal.
const maxHeadroom = 1 << 30

// RoomMiB is what more volumes and snapshots may take of the node's disk.
func (all *Volumes) RoomMiB() int {
	free, total, err := hostSpace(all.dir)
	if err != nil {
		return 0
	}
	return int(max(0, free-min(total/20, maxHeadroom)) >> 20)
}

// span is a run of a file's bytes.
type span struct{ offset, length int64 }

func total(spans []span) (bytes int64) {
	for _, s := range spans {
		bytes += s.length
	}
	return bytes
}

// reserve takes blocks for a file, or refuses before it takes any. It leaves the file's length alone.
func (all *Volumes) reserve(file *os.File, spans ...span) error {
	check := func(owed int64) error {
		if needed, room := int((total(spans)+1<<20-1)>>20), max(0, all.RoomMiB()-int(owed>>20)); needed > room {
			return fmt.Errorf("this needs %d MiB of the node's disk, which has %d MiB to spare; delete a snapshot or a volume, "+
				"or free space in %s", needed, room, all.dir)
		}
		return nil
	}
	return all.temporaries.takeRoom(all.dir, total(spans), check, func() error {
		for _, s := range spans {
			if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, s.offset, s.length); err != nil {
				return fmt.Errorf("reserving space in %s: %w", all.dir, err)
			}
		}
		return nil
	})
}

// enlarge makes an image this long, with every block reserved, or leaves it as it was.
func (v *volume) enlarge(image *os.File, sizeMiB int) error {
	info, err := image.Stat()
	size := int64(sizeMiB) << 20
	if err != nil || info.Size() >= size {
		return err
	}
	// Truncating gives back whatever an earlier attempt reserved past the end.
	if err := image.Truncate(info.Size()); err != nil {
		return err
	}
	if err := v.reserve(image, span{info.Size(), size - info.Size()}); err != nil {
		return errors.Join(err, image.Truncate(info.Size()))
	}
	v.step()
	if err := image.Truncate(size); err != nil {
		return err
	}
	return image.Sync()
}

// fillHoles reserves again any block that an image has lost, to a tool or by being copied.
func fillHoles(image *os.File) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(image.Fd()), &stat); err != nil {
		return err
	}
	// On a full disk some filesystems refuse this even when there is nothing to do.
	if err := unix.Fallocate(int(image.Fd()), 0, 0, stat.Size); err != nil && stat.Blocks*512 < stat.Size {
		return fmt.Errorf("reserving the space of %s: %w; free some of the node's disk", image.Name(), err)
	}
	return nil
}

// writtenSpans lists the parts of an image that have ever been written.
func writtenSpans(image *os.File) (spans []span, err error) {
	dropFromCache(image) // a page that was only read would count too
	for end := int64(0); ; {
		start, err := image.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return spans, nil
		} else if err != nil {
			return nil, err
		}
		end, err = image.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return nil, err
		}
		spans = append(spans, span{start, end - start})
	}
}

func dropFromCache(file *os.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }

// copySpans reads and writes each byte. Letting the filesystem share blocks between
// the two files would be quicker, but a shared block is no longer reserved for either.
func copySpans(ctx context.Context, to, from *os.File, spans []span, report Progress) error {
	defer dropFromCache(from)
	buffer, done, all := make([]byte, 1<<20), int64(0), total(spans)
	for _, s := range spans {
		for offset, end := s.offset, s.offset+s.length; offset < end; offset += int64(len(buffer)) {
			if err := ctx.Err(); err != nil {
				return err
			}
			report(fmt.Sprintf("copying: %d of %d MiB", done>>20, all>>20))
			chunk := buffer[:min(int64(len(buffer)), end-offset)]
			if _, err := from.ReadAt(chunk, offset); err != nil {
				return err
			}
			if _, err := to.WriteAt(chunk, offset); err != nil {
				return err
			}
			done += int64(len(chunk))
		}
	}
	return nil
}

// punchUnwritten frees the blocks that were reserved for an image and never written.
func punchUnwritten(image *os.File) error {
	info, err := image.Stat()
	if err != nil {
		return err
	}
	spans, err := writtenSpans(image)
	if err != nil {
		return err
	}
	start := int64(0)
	for _, next := range append(spans, span{offset: info.Size()}) {
		if next.offset > start {
			if err := unix.Fallocate(int(image.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start,
				next.offset-start); err != nil {
				return err
			}
		}
		start = next.offset + next.length
	}
	return nil
}
