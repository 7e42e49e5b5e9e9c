package disk

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"math/bits"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
)

// Temporary filesystems share the host's free space, and the shares never add up to more than that. ext4 enforces a share
// by its reserved_clusters setting, so a write past it fails with ENOSPC whether or not this process runs.

const (
	// maxMargin bounds the fortieth of the host's disk that no share includes. It takes what others write between two polls.
	maxMargin = 128 << 20
	// minRoomToMount is what the shares must have between them for a container to start.
	minRoomToMount = 1 << 20
	// A filesystem counts as a writer for writerTimeout after it has grown by writerGrowth between two measurements.
	writerTimeout, writerGrowth = 10 * time.Second, 1 << 20
	// fastWriter is the speed, in bytes a second, that polls are meant to keep ahead of.
	fastWriter       = 2 << 30
	minPoll, maxPoll = 10 * time.Millisecond, time.Second
	// minMovement is the least change of the host's numbers that is worth a rebalance.
	minMovement = 256 << 10
	// maxMeasurementAge bounds how long a change can go unseen that dirties no page, such as fallocate.
	maxMeasurementAge = 10 * time.Second
)

// budget is what the last rebalance found.
type budget struct {
	measuredAt time.Time
	// hostFree and dirtied tell cheaply whether much can have changed since.
	hostFree, dirtied int64
	// room is what there was to share out, and slack how much can be written before any share may run out.
	room, slack int64
	// overdrawn means that something else has taken most of the margin.
	overdrawn bool
	// ballast holds half a margin of the host's disk. It is given up for the dirty pages when the disk is overdrawn.
	ballast *os.File
	// unmounting is what the filesystems that are being removed may still write.
	unmounting atomic.Int64
}

// Run moves room to the filesystems that write, and follows the host's free space, until the context ends.
// It polls once a second, and sooner after a write to a filesystem that has less than its full size.
func (t *Temporaries) Run(ctx context.Context) {
	var forwarding sync.WaitGroup
	defer forwarding.Wait()
	written := make(chan struct{})
	forwarding.Go(func() { t.writes.forward(ctx, written) })
	for failed := false; ; {
		pause, next, err := t.poll()
		if err != nil && !failed {
			slog.Warn("cannot share out the node's disk", "error", err)
		}
		failed = err != nil
		due := time.After(next)
		select {
		case <-ctx.Done():
			return
		case <-t.added:
			continue
		case <-time.After(pause):
		}
		select {
		case <-ctx.Done():
			return
		case <-t.added:
		case <-written:
		case <-due:
		}
	}
}

// poll reads two numbers, and rebalances only if those have moved or it has not done so for a while.
// It returns how long a fast writer needs to use up the smallest share, and when to poll again if nothing is written.
func (t *Temporaries) poll() (pause, next time.Duration, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.disks) == 0 {
		return 0, math.MaxInt64, nil
	}
	b := &t.budget
	free, total, err := hostSpace(t.hostDir())
	if err != nil {
		return maxPoll, maxPoll, err
	}
	dirtied := dirtiedBytes()
	moved := max(free-b.hostFree, b.hostFree-free)+dirtied-b.dirtied > max(b.slack/8, minMovement)
	if moved || time.Since(b.measuredAt) > maxMeasurementAge {
		b.dirtied = dirtied
		err = t.rebalance(0)
	}
	if b.ballast == nil && b.room > margin(total) {
		b.takeBallast(t.hostDir(), margin(total)/2)
	}
	pause = max(minPoll, time.Duration(min(b.slack, fastWriter))*maxPoll/fastWriter)
	if moved {
		return pause, min(4*pause, maxPoll), err
	}
	return pause, maxPoll, err
}

func margin(hostTotal int64) int64 { return min(hostTotal/40, maxMargin) }

// rebalance measures every filesystem and sets its share, leaving out some bytes that the caller is about to take.
func (t *Temporaries) rebalance(taking int64) error {
	b, now := &t.budget, time.Now()
	disks := slices.Collect(maps.Values(t.disks))
	demands := make([]demand, len(disks))
	// The filesystems come before the host, so that what is written back meanwhile counts twice rather than not at all.
	for i, d := range disks {
		d.note(d.remeasure(now))
		demands[i] = demand{bytes: max(0, d.usage.free-d.minReserved()*blockSize), writer: now.Before(d.writingUntil)}
	}
	free, total, err := hostSpace(t.hostDir())
	if err != nil {
		return err
	}
	spare := free - t.unwritten() - taking
	b.measuredAt, b.hostFree, b.room = now, free, max(0, spare-margin(total))
	b.slack = b.room
	shares := divide(b.room, demands)
	for _, lowering := range []bool{true, false} { // in this order, the sum never passes the room
		for i, d := range disks {
			reserved := d.minReserved()
			if shares[i] < demands[i].bytes {
				reserved, b.slack = (d.usage.free-shares[i])/blockSize, min(b.slack, shares[i])
			}
			if shares[i] < demands[i].bytes && !d.watched {
				d.watched = true
				t.writes.add(d.root)
			}
			if reserved != d.reserved && lowering == (reserved > d.reserved) {
				d.note(d.reserve(reserved))
			}
		}
	}
	overdrawn := spare < margin(total)/2
	if overdrawn {
		b.releaseBallast()
		for _, d := range disks {
			if d.changed || !b.overdrawn {
				loop.Wake(d.suspect) // its dirty pages are written while there is room
			}
		}
	}
	b.overdrawn = overdrawn
	return nil
}

// note logs a filesystem's first error. It is not returned, since one bad filesystem must not keep others from starting.
func (d *temporary) note(err error) {
	if err != nil && d.shareErr == nil {
		d.shareErr = err
		slog.Warn("cannot limit a temporary disk to its share", "device", d.device, "error", err)
	}
}

// unwritten is the room that the filesystems were owed at their last measurement.
func (t *Temporaries) unwritten() int64 {
	total := t.budget.unmounting.Load()
	for _, d := range t.disks {
		total += d.usage.unwritten()
	}
	return total
}

func (d *temporary) remeasure(now time.Time) error {
	usage, err := d.measure()
	if err != nil {
		return err
	}
	if d.reserved != 0 && usage.used-d.usage.used >= writerGrowth {
		d.writingUntil = now.Add(writerTimeout)
	}
	// The kernel logs a failed write just after the image's time has changed, so the next measurement looks again.
	changed := usage != d.usage
	if changed || d.changed {
		complaints := d.counter("errors_count") + d.counter("warning_count")
		if complaints != d.complaints {
			loop.Wake(d.suspect)
		}
		d.complaints = complaints
	}
	d.usage, d.changed = usage, changed
	return nil
}

// minReserved is about ext4's own default, which it needs for the extent trees of dirty pages.
func (d *temporary) minReserved() int64 {
	return min(4096, max(1, (d.usage.used+d.usage.free)/blockSize/50))
}

func (d *temporary) reserve(blocks int64) error {
	if err := writeNumber(ext4Setting(d.device, "reserved_clusters"), blocks); err != nil {
		return err
	}
	d.reserved = blocks
	return nil
}

// takeRoom runs a function that takes some bytes of a directory's filesystem, once they are in no share.
// It refuses through check, which is told how much of the free space the filesystems are owed.
func (t *Temporaries) takeRoom(dir string, bytes int64, check func(owed int64) error, take func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var ours, theirs unix.Stat_t
	if err := errors.Join(unix.Stat(t.hostDir(), &ours), unix.Stat(dir, &theirs)); err != nil {
		return err
	}
	owed := int64(0)
	if ours.Dev == theirs.Dev {
		if err := t.rebalance(0); err != nil {
			return err
		}
		owed = t.unwritten()
	}
	if err := check(owed); err != nil {
		return err
	}
	if ours.Dev == theirs.Dev {
		if err := t.rebalance(bytes); err != nil {
			return err
		}
	}
	return take()
}

// takeBallast does nothing on a filesystem that cannot preallocate.
func (b *budget) takeBallast(dir string, bytes int64) {
	file, err := unnamedFile(dir)
	if err != nil {
		return
	}
	b.ballast = file
	_ = unix.Fallocate(int(file.Fd()), 0, 0, bytes)
	b.measuredAt = time.Time{}
}

func (b *budget) releaseBallast() {
	if b.ballast != nil {
		b.ballast.Close()
		b.ballast = nil
	}
}

// demand is how much more a filesystem could take within its size, and whether it has been writing.
type demand struct {
	bytes  int64
	writer bool
}

// divide shares out some room. The writers share up to half of it, and then all share the rest.
func divide(room int64, demands []demand) []int64 {
	shares := make([]int64, len(demands))
	var writers, all []int
	for i, d := range demands {
		all = append(all, i)
		if d.writer {
			writers = append(writers, i)
		}
	}
	// Taking the smallest demands first leaves what they do not need to the others.
	shareEvenly := func(among []int, room int64) (given int64) {
		lacks := func(i int) int64 { return demands[i].bytes - shares[i] }
		slices.SortFunc(among, func(i, j int) int { return cmp.Compare(lacks(i), lacks(j)) })
		for n, i := range among {
			share := min(lacks(i), (room-given)/int64(len(among)-n))
			shares[i] += share
			given += share
		}
		return given
	}
	shareEvenly(all, room-shareEvenly(writers, room/2))
	for i, share := range shares {
		if share < demands[i].bytes { // keeping only its first four bits spares rewriting every share at each small change
			dropped := max(0, bits.Len64(uint64(share))-4)
			shares[i] = share >> dropped << dropped
		}
	}
	return shares
}
