package disk

import (
	"context"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// writeEvents tells when any of some filesystems is written to, so that an idle node need not poll often.
// It misses writes through mmap, and older kernels report only the creation of an overlay's files. Those wait for the next poll.
type writeEvents struct {
	// group is nil on a kernel without fanotify.
	group *os.File
}

func openWriteEvents() writeEvents {
	const flags = unix.FAN_CLASS_NOTIF | unix.FAN_REPORT_FID | unix.FAN_UNLIMITED_MARKS | unix.FAN_NONBLOCK | unix.FAN_CLOEXEC
	fd, err := unix.FanotifyInit(flags, unix.O_RDONLY)
	if err != nil {
		slog.Warn("cannot watch layers for writes, so their shares of the disk follow more slowly", "error", err)
		return writeEvents{}
	}
	return writeEvents{os.NewFile(uintptr(fd), "fanotify")}
}

// add watches the whole filesystem of a directory, until that is unmounted.
func (w writeEvents) add(dir *os.File) {
	group, err := w.group.SyscallConn()
	if err != nil {
		return // there is no group
	}
	_ = group.Control(func(fd uintptr) { // it fails only once the group is closed
		err = unix.FanotifyMark(int(fd), unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, unix.FAN_MODIFY|unix.FAN_CREATE, int(dir.Fd()), "")
	})
	if err != nil {
		slog.Warn("cannot watch a layer for writes, so its share of the disk follows more slowly", "error", err)
	}
}

// forward sends once for each batch of events, until the context ends. The kernel merges those that come meanwhile.
func (w writeEvents) forward(ctx context.Context, written chan<- struct{}) {
	if w.group == nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = w.group.SetReadDeadline(time.Now()) })()
	for events := make([]byte, 64<<10); ; {
		if _, err := w.group.Read(events); err != nil {
			return
		}
		select {
		case written <- struct{}{}:
		case <-ctx.Done():
			return
		}
	}
}

func (w writeEvents) close() {
	if w.group != nil {
		w.group.Close()
	}
}
