package journal

import (
	"bytes"
	"os"
	"reflect"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/internal/fsutil"
)

// maxUpdateBytes is how much may be appended to a file before it is written afresh.
const maxUpdateBytes = 32 << 10

// Writer writes the copy in memory of one pod's entry. One goroutine uses it.
type Writer struct {
	dir string
	// file is open for appending updates, or nil if the next Save must write the whole entry.
	file     *os.File
	appended int
	// fixed is the part of the file's first line that no update replaces.
	fixed Entry
}

// NewWriter makes a writer that has no file open yet.
func (j Journal) NewWriter() *Writer { return &Writer{dir: j.Memory} }

// Save records an entry until the node reboots. The caller may replace the entry's maps and its spec later, but not change them.
func (w *Writer) Save(entry *Entry) (err error) {
	fixed := *entry
	fixed.Slot, fixed.Pod = 0, pod.Pod{Spec: entry.Pod.Spec}
	if w.file != nil && w.appended < maxUpdateBytes && reflect.DeepEqual(&fixed, &w.fixed) {
		err = w.append(entry)
	} else {
		w.fixed = fixed
		err = w.replace(entry)
	}
	if err != nil {
		w.Close() // nothing may follow a partial line
	}
	return writeError(err)
}

func (w *Writer) append(entry *Entry) error {
	next := update{entry.Slot, entry.Pod}
	next.Pod.Spec = nil
	line := bytes.NewBufferString("\n")
	if err := json.MarshalWrite(line, &next); err != nil {
		return err
	}
	n, err := w.file.Write(line.Bytes())
	w.appended += n
	return err
}

func (w *Writer) replace(entry *Entry) error {
	w.Close()
	data, err := encode(*entry)
	if err != nil {
		return err
	}
	file := path(w.dir, entry.Pod.ID)
	if err := fsutil.Write(file, data, 0o600); err != nil {
		return err
	}
	w.file, err = os.OpenFile(file, os.O_WRONLY|os.O_APPEND, 0)
	return err
}

// Close closes the file. A later Save opens it again.
func (w *Writer) Close() {
	if w.file != nil {
		w.file.Close()
	}
	w.file, w.appended = nil, 0
}
