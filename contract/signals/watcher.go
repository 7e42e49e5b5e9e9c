// Package signals receives a pod's signals, by file and by socket.
// All that it reads is untrusted. It needs no privilege.
package signals

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/unit"
)

// A directory that causes more than floodEvents in one floodWindow goes unwatched for the next, and is
// then read as it stands. So a flood neither keeps the watcher busy nor fills the queue that all pods share.
const (
	floodEvents = 250
	floodWindow = 250 * time.Millisecond
)

const watched = unix.IN_CLOSE_WRITE | unix.IN_MOVED_TO | unix.IN_ATTRIB | unix.IN_MODIFY | unix.IN_ONLYDIR

// Watcher notices writes to many pods' signal directories, and their order, with one inotify instance.
type Watcher struct {
	events  *os.File
	reading sync.WaitGroup

	mu      sync.Mutex
	fd      int // -1 once closed
	buffer  []byte
	inboxes map[int]*Inbox
}

// NewWatcher starts a watcher, which runs until Close.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	w := &Watcher{fd: fd, events: os.NewFile(uintptr(fd), "inotify"), buffer: make([]byte, 16<<10), inboxes: map[int]*Inbox{}}
	readable, err := w.events.SyscallConn()
	if err != nil {
		w.Close()
		return nil, err
	}
	w.reading.Go(func() {
		_ = readable.Read(func(uintptr) (done bool) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.readEvents()
			return false
		})
	})
	return w, nil
}

// Close stops the watcher.
func (w *Watcher) Close() {
	w.mu.Lock()
	w.fd = -1
	w.mu.Unlock()
	w.events.Close()
	w.reading.Wait()
}

// Watch opens a directory's inbox. What is there already counts.
func (w *Watcher) Watch(dir string) (*Inbox, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	in := &Inbox{watcher: w, dir: dir, wake: make(chan struct{}, 1), taken: map[unit.Signal]*os.File{}}
	return in, w.watch(in)
}

func (w *Watcher) watch(in *Inbox) error {
	id, err := unix.InotifyAddWatch(w.fd, in.dir, watched)
	if err != nil {
		return os.NewSyscallError("inotify_add_watch", err)
	}
	in.id, w.inboxes[id] = id, in
	in.markUnordered()
	return nil
}

func (w *Watcher) unwatch(in *Inbox) {
	if in.id != 0 {
		delete(w.inboxes, in.id)
		_, _ = unix.InotifyRmWatch(w.fd, uint32(in.id))
		in.id = 0
	}
}

// readEvents hands every queued event to its inbox.
func (w *Watcher) readEvents() {
	for {
		n, err := unix.Read(w.fd, w.buffer)
		if err != nil {
			return
		}
		now := time.Now()
		eachEvent(w.buffer[:n], func(id int, mask uint32, name unit.Signal) {
			if in := w.inboxes[id]; in != nil {
				in.enqueue(name, mask)
				w.meter(in, now)
			} else if id < 0 { // the queue overflowed, so anyone's event may be lost
				for _, in := range w.inboxes {
					in.markUnordered()
				}
			}
		})
	}
}

// eachEvent reads inotify's records.
func eachEvent(events []byte, handle func(id int, mask uint32, name unit.Signal)) {
	for len(events) >= unix.SizeofInotifyEvent {
		header, rest := events[:unix.SizeofInotifyEvent], events[unix.SizeofInotifyEvent:]
		end := min(binary.NativeEndian.Uint32(header[12:]), uint32(len(rest)))
		handle(int(int32(binary.NativeEndian.Uint32(header))), binary.NativeEndian.Uint32(header[4:]),
			unit.Signal(bytes.TrimRight(rest[:end], "\x00")))
		events = rest[end:]
	}
}

func (w *Watcher) meter(in *Inbox, now time.Time) {
	if now.Sub(in.window) > floodWindow {
		in.window, in.events = now, 0
	}
	in.events += 1 + in.surcharge
	if in.events > floodEvents {
		w.unwatch(in)
		w.watchLater(in)
	}
}

func (w *Watcher) watchLater(in *Inbox) {
	time.AfterFunc(floodWindow, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !in.closed && w.fd >= 0 && w.watch(in) != nil {
			w.watchLater(in)
		}
	})
}

// enqueue keeps each signal once, at the place of its last write. One whose file is being rewritten waits for the close.
func (in *Inbox) enqueue(signal unit.Signal, mask uint32) {
	if !slices.Contains(unit.Signals, signal) || mask&unix.IN_ISDIR != 0 {
		return
	}
	whole := mask&(unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO) != 0 || mask&unix.IN_ATTRIB != 0 && !hasArgument(signal)
	if whole || mask&unix.IN_MODIFY != 0 && hasArgument(signal) {
		in.queue = slices.DeleteFunc(in.queue, func(queued unit.Signal) bool { return queued == signal })
	}
	if whole {
		in.queue = append(in.queue, signal)
		loop.Wake(in.wake)
	}
}
