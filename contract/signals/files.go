// Package signals receives what a pod says of itself, by file and by socket.
// All that it reads is untrusted.
package signals

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/schemas/unit"
)

// Watcher notices writes to many pods' signal directories, with one inotify instance.
type Watcher struct {
	fd     int
	events *os.File

	mu      sync.Mutex
	watches map[int]chan<- struct{}
}

// NewWatcher starts a watcher, which runs until Close.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	w := &Watcher{fd: fd, events: os.NewFile(uintptr(fd), "inotify"), watches: map[int]chan<- struct{}{}}
	go w.run()
	return w, nil
}

// Close stops the watcher.
func (w *Watcher) Close() { w.events.Close() }

// Watch wakes a channel once now, and whenever the directory may hold a new signal.
// Wake-ups merge, so a flood costs the receiver no more than it chooses to look.
func (w *Watcher) Watch(dir string, wake chan<- struct{}) (stop func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	id, err := unix.InotifyAddWatch(w.fd, dir, unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO|unix.IN_ATTRIB|unix.IN_ONLYDIR)
	if err != nil {
		return nil, os.NewSyscallError("inotify_add_watch", err)
	}
	w.watches[id] = wake
	nudge(wake)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watches, id)
		_, _ = unix.InotifyRmWatch(w.fd, uint32(id))
	}, nil
}

func (w *Watcher) run() {
	buffer := make([]byte, 16<<10)
	for {
		n, err := w.events.Read(buffer)
		if err != nil {
			return
		}
		w.mu.Lock()
		for events := buffer[:n]; len(events) > 0; events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):] {
			id := int(int32(binary.NativeEndian.Uint32(events)))
			if wake, ok := w.watches[id]; ok {
				nudge(wake)
			} else if id < 0 { // the queue overflowed, so anyone's event may be lost
				for _, wake := range w.watches {
					nudge(wake)
				}
			}
		}
		w.mu.Unlock()
	}
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Written reports whether a signal's file is there. It opens nothing, so a link or FIFO does no harm.
func Written(dir string, signal unit.Signal) bool {
	info, err := os.Lstat(filepath.Join(dir, string(signal)))
	return err == nil && info.Mode().IsRegular()
}

// Clear removes a signal's file, once the signal is journalled or its run is over.
func Clear(dir string, signal unit.Signal) error {
	err := unix.Unlink(filepath.Join(dir, string(signal)))
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EISDIR) {
		return nil
	}
	return os.NewSyscallError("unlink", err)
}
