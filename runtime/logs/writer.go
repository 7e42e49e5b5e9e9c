package logs

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

const (
	// openMarker is a file that exists while a writer has the log open. One that is left over shows a crash.
	openMarker = ".open"
	// spareSegments bounds the small segments that a disk leaves when it is full again and again.
	spareSegments = 64
)

// writer appends records to a log and drops its oldest segments to stay within the cap.
type writer struct {
	dir                    string
	capBytes, segmentBytes int64

	mu   sync.Mutex
	file *os.File // nil if no segment could be opened
	// current is the newest segment, size its length, and next the name that a segment starting with the next record would have.
	current, next segment
	size          int64
}

// open carries on a log where its last writer stopped. After an error, the next write tries a new segment.
func (w *writer) open() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next = firstSegment
	if err := os.MkdirAll(w.dir, 0o755); err != nil {
		return err
	}
	existing := listSegments(w.dir)
	for i, s := range existing {
		if s.countsRecords() && i < len(existing)-1 {
			continue
		}
		found, err := s.measure(w.dir)
		w.current, w.size, w.next = s, found.size, max(w.next, s)+segment(found.records)
		if err != nil {
			return err
		}
	}
	var err error
	if w.current.countsRecords() {
		err = w.reopen()
	} else {
		err = w.startSegment()
	}
	marker, marking := os.OpenFile(filepath.Join(w.dir, openMarker), os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(marking, fs.ErrExist) {
		return w.append(appendRecord(nil, stamp(), Stdout, nil, true))
	} else if marking == nil {
		marker.Close()
	}
	return errors.Join(err, marking)
}

// reopen appends to the newest segment, less any half record that a power cut has left.
func (w *writer) reopen() error {
	file, err := os.OpenFile(w.current.path(w.dir), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if err := file.Truncate(w.size); err != nil {
		file.Close()
		return err
	}
	w.file = file
	return nil
}

// write appends whole records. Those that it cannot write are lost, but counted.
func (w *writer) write(records []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.append(records)
}

func (w *writer) append(records []byte) error {
	var err error
	if w.file == nil || w.size > 0 && w.size+int64(len(records)) > w.segmentBytes {
		err = w.startSegment()
	}
	w.next += segment(bytes.Count(records, []byte{'\n'}))
	if err != nil {
		return err
	}
	written, err := w.file.Write(records)
	w.size += int64(bytes.LastIndexByte(records[:written], '\n') + 1)
	if err != nil {
		// An empty file takes no block, so the new segment's name records the loss even on a full disk.
		return errors.Join(err, w.file.Truncate(w.size), w.startSegment())
	}
	return nil
}

func (w *writer) startSegment() error {
	w.closeFile()
	if err := os.MkdirAll(w.dir, 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(w.next.path(w.dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	if last := w.current.path(w.dir); w.current != w.next {
		_ = os.Chmod(last, 0o444)                     // a new log has no last segment
		if w.size == 0 && w.current != firstSegment { // the first stays, to tell lost records from rotated ones
			_ = os.Remove(last)
		}
	}
	w.file, w.current, w.size = file, w.next, 0
	w.dropOldest()
	return nil
}

// dropOldest leaves room within the cap for the newest segment to fill.
func (w *writer) dropOldest() {
	existing, room := listSegments(w.dir), w.capBytes-w.segmentBytes
	for i, s := range slices.Backward(existing) {
		if info, err := os.Stat(s.path(w.dir)); err == nil {
			room -= info.Size()
		}
		if room < 0 || len(existing)-i > int(w.capBytes/w.segmentBytes)+spareSegments {
			_ = os.Remove(s.path(w.dir))
		}
	}
}

// close leaves the marker only if a loss is still unrecorded.
func (w *writer) close() {
	if w.file != nil || w.startSegment() == nil {
		_ = os.Remove(filepath.Join(w.dir, openMarker))
	}
	w.closeFile()
}

func (w *writer) closeFile() {
	if w.file != nil {
		w.file.Close()
		w.file = nil
	}
}
