package disk

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// firstFlush is when a new filesystem is written to its image. After that, one that is left alone needs no more of the host's disk.
const firstFlush = time.Second

// AwaitFailure waits until a write to a filesystem's image has failed, and returns the cause. The filesystem's content can then no
// longer be trusted. It returns nil when the context ends.
func (t *Temporaries) AwaitFailure(ctx context.Context, target string) error {
	d := t.find(target)
	if d == nil {
		return nil
	}
	for first := time.After(firstFlush); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-first:
		case <-d.suspect:
		}
		if t.flushes.Acquire(ctx, 1) != nil {
			return nil
		}
		err := t.check(d)
		t.flushes.Release(1)
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
}

// Failure returns why a filesystem is broken, or nil if it is not.
func (t *Temporaries) Failure(target string) error {
	if d := t.find(target); d != nil {
		return t.check(d)
	}
	return nil
}

func (t *Temporaries) check(d *temporary) error {
	if err := d.flush(); err != nil { // the kernel reports an error once, so it is kept
		failure := fmt.Errorf("a write to the node's disk failed (%w); check the free space of %s, and the kernel's log", err, t.dir)
		d.failure.CompareAndSwap(nil, &failure)
	}
	if failure := d.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// flush writes the filesystem's dirty pages. It reports any write that has failed, now or earlier.
func (d *temporary) flush() (failure error) {
	root, err := d.root.SyscallConn()
	if err == nil {
		// This fails only once the filesystem has been removed.
		_ = root.Control(func(fd uintptr) {
			failure = unix.Syncfs(int(fd))
			if failure == nil && d.counter("errors_count") > 0 {
				failure = unix.EIO
			}
		})
	}
	return failure
}
