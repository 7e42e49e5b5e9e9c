package logs

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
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
	// indexed is the offset of the newest segment's last index entry, and latest is no earlier than any record's time.
	indexed int64
	latest  time.Time
}

// open carries on a log where its last writer stopped. After an error, the next write tries a new segment.
func (w *writer) open() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next, w.latest = firstSegment, time.Now()
	if err := os.MkdirAll(w.dir, 0o755); err != nil {
		return err
	}
	existing := listSegments(w.dir)
	for i, s := range existing {
		if s.countsRecords() && i < len(existing)-1 {
			continue
		}
		if err := w.resume(s); err != nil {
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
		return w.append(unknownLoss())
	} else if marking == nil {
		marker.Close()
	}
	return errors.Join(err, marking)
}

// unknownLoss is the record that marks where some may be lost.
func unknownLoss() []byte { return appendRecord(nil, stamp(), Stdout, nil, true) }

// resume finds a segment's last whole record.
func (w *writer) resume(s segment) error {
	index := s.readIndex(w.dir)
	last := index[len(index)-1]
	w.current, w.size, w.indexed, w.next = s, last.offset, last.offset, max(w.next, s)+segment(last.records)
	w.noteTime(last.latest)
	return s.scan(w.dir, last.offset, s.size(w.dir), func(record []byte) {
		w.size += int64(len(record))
		w.next++
		if h, ok := parseHeader(record); ok {
			w.noteTime(h.time)
		}
	})
}

func (w *writer) noteTime(at time.Time) {
	if at.After(w.latest) {
		w.latest = at
	}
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

// write appends whole records of one time. Those that it cannot write are lost, but counted.
func (w *writer) write(records []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.append(records)
}

// skip counts records that were lost before they came here.
func (w *writer) skip(records int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next += segment(records)
	return w.startSegment()
}

func (w *writer) append(records []byte) error {
	var err error
	if w.file == nil || w.size > 0 && w.size+int64(len(records)) > w.segmentBytes {
		err = w.startSegment()
	}
	if err == nil && (w.size-w.indexed >= indexInterval || w.size == 0 && w.current != firstSegment) {
		w.indexed = w.size
		w.current.appendIndex(w.dir, indexEntry{w.latest, w.size, int(w.next - w.current)})
	}
	if h, ok := parseHeader(records); ok {
		w.noteTime(h.time)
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
	if w.current != w.next {
		_ = os.Chmod(w.current.path(w.dir), 0o444)    // a new log has no last segment
		if w.size == 0 && w.current != firstSegment { // the first stays, to tell lost records from rotated ones
			w.current.remove(w.dir)
		}
	}
	w.file, w.current, w.size, w.indexed = file, w.next, 0, 0
	w.dropOldest()
	return nil
}

// dropOldest leaves room within the cap for the newest segment to fill.
func (w *writer) dropOldest() {
	existing, room := listSegments(w.dir), w.capBytes-w.segmentBytes
	for i, s := range slices.Backward(existing) {
		room -= s.size(w.dir)
		if room < 0 || len(existing)-i > int(w.capBytes/w.segmentBytes)+spareSegments {
			s.remove(w.dir)
		}
	}
}

// wasInterrupted reports whether a log that has no writer was never closed, as after a power cut.
func wasInterrupted(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, openMarker))
	return err == nil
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
