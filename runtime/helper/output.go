package helper

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// KeptBytes is how much of a background command's latest output is kept.
	KeptBytes = 256 << 10
	// pieceBytes is the size up to which kept writes are joined, and maxPieces bounds them where the two streams alternate.
	pieceBytes = 4 << 10
	maxPieces  = 4096
	// slowFollowerTime is how long a background command waits for a connection that takes no output, before it drops that.
	slowFollowerTime = 10 * time.Second
)

// follower is a connection that waits for a command's exit, and may get its output.
type follower struct {
	Frames
	conn   *os.File
	attach Attach
}

func (f *follower) hungUp() bool {
	events := []unix.PollFd{{Events: unix.POLLRDHUP}}
	closed := withDescriptor(f.conn, func(fd int) error {
		events[0].Fd = int32(fd)
		_, _ = unix.Poll(events, 0) // an interrupted one is tried again later
		return nil
	})
	return closed != nil || events[0].Revents != 0
}

type piece struct {
	kind Kind
	data []byte
}

// output is what a command has written, and who follows it. The command waits for its slowest follower.
type output struct {
	keeps bool
	// attached receives once a follower gets output.
	attached chan struct{}

	mutex     sync.Mutex
	followers []*follower
	kept      []piece
	// first and written are the offsets of the first kept byte, and of the next one.
	first, written int64
	exit           *Exit
}

func (o *output) write(kind Kind, data []byte) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.followers = slices.DeleteFunc(o.followers, func(f *follower) bool {
		dropped := !f.attach.NoOutput && o.send(f, piece{kind, data}, o.written) != nil
		if dropped {
			f.conn.Close()
		}
		return dropped
	})
	o.written += int64(len(data))
	if o.keeps {
		o.keep(kind, data)
	}
}

// send leaves out what comes before the follower's offset.
func (o *output) send(f *follower, p piece, offset int64) error {
	skipped := max(f.attach.Offset-offset, 0)
	if skipped >= int64(len(p.data)) {
		return nil
	}
	o.limitWait(f)
	return f.Write(p.kind, p.data[skipped:])
}

func (o *output) limitWait(f *follower) {
	if o.keeps {
		_ = f.conn.SetWriteDeadline(time.Now().Add(slowFollowerTime)) // the write fails too
	}
}

func (o *output) keep(kind Kind, data []byte) {
	if last := len(o.kept) - 1; last >= 0 && o.kept[last].kind == kind && len(o.kept[last].data)+len(data) <= pieceBytes {
		o.kept[last].data = append(o.kept[last].data, data...)
	} else {
		o.kept = append(o.kept, piece{kind, slices.Clone(data)})
	}
	for o.written-o.first > KeptBytes || len(o.kept) > maxPieces {
		oldest := &o.kept[0]
		if excess := o.written - o.first - KeptBytes; excess > 0 && excess < int64(len(oldest.data)) {
			oldest.data, o.first = oldest.data[excess:], o.first+excess
			continue
		}
		o.first += int64(len(oldest.data))
		oldest.data, o.kept = nil, o.kept[1:]
	}
}

// attach sends a follower the output so far. It reports whether more is to come.
func (o *output) attach(f *follower, pid int, request Attach) (follows bool) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if request.Offset < 0 || request.NoOutput {
		request.Offset = o.written
	}
	f.attach = request
	err := Send(&f.Frames, KindStarted, Started{PID: pid, Offset: max(request.Offset, o.first)})
	for i, offset := 0, o.first; i < len(o.kept) && err == nil; i++ {
		err = o.send(f, o.kept[i], offset)
		offset += int64(len(o.kept[i].data))
	}
	switch {
	case err != nil:
	case o.exit != nil:
		_ = Send(&f.Frames, KindExit, o.exit) // the agent may have gone
	case request.KeptOnly:
		_ = f.Write(KindDone, nil)
	default:
		o.followers = append(o.followers, f)
		if !request.NoOutput && len(o.attached) == 0 {
			o.attached <- struct{}{}
		}
		return true
	}
	return false
}

func (o *output) detach(f *follower) {
	f.conn.Close() // a write to it may hold the mutex
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.followers = slices.DeleteFunc(o.followers, func(other *follower) bool { return other == f })
}

// end tells the followers. The agent closes their connections, since closing one with unread input could lose the exit.
func (o *output) end(exit Exit) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.exit = &exit
	for _, f := range o.followers {
		o.limitWait(f)
		if Send(&f.Frames, KindExit, exit) != nil {
			f.conn.Close()
		}
	}
	o.followers = nil
}
