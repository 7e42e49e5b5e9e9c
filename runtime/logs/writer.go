package logs

import (
	"errors"
	"io"
	"os"
	"sync"
)

// writer appends records to a log and drops its oldest segment to stay within the cap.
type writer struct {
	dir          string
	segmentBytes int64

	mu     sync.Mutex
	file   *os.File
	number int
	size   int64
}

// write appends whole records. After an error they are lost, and the next write tries afresh.
func (w *writer) write(records []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file == nil {
		existing := listSegments(w.dir)
		if len(existing) > 0 {
			w.number = existing[len(existing)-1]
		}
		if err := w.open(); err != nil {
			return err
		}
	}
	if w.size > 0 && w.size+int64(len(records)) > w.segmentBytes {
		w.number++
		if err := w.open(); err != nil {
			return err
		}
	}
	if _, err := w.file.Write(records); err != nil {
		return errors.Join(err, w.file.Truncate(w.size))
	}
	w.size += int64(len(records))
	return nil
}

func (w *writer) open() error {
	w.closeFile()
	if err := os.MkdirAll(w.dir, 0o755); err != nil {
		return err
	}
	for _, number := range listSegments(w.dir) {
		if number <= w.number-segments {
			_ = os.Remove(segmentPath(w.dir, number))
		}
	}
	file, err := os.OpenFile(segmentPath(w.dir, w.number), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	w.file = file
	w.size, err = file.Seek(0, io.SeekEnd)
	return err
}

func (w *writer) closeFile() {
	if w.file != nil {
		w.file.Close()
		w.file = nil
	}
}
