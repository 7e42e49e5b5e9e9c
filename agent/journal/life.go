package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/internal/fsutil"
)

// Beside an entry in memory lies a file of lifeNotes, each after a newline, which starts afresh at maxLifeBytes.
const (
	lifeSuffix   = ".life"
	maxLifeBytes = 32 << 10
)

// lifeNote is a change of an entry's life alone. It counts if it is newer than the entry.
type lifeNote struct {
	Serial int                 `json:"serial"`
	Life   lifecycle.Lifecycle `json:"life"`
}

// Lives notes the changes of one pod's life, and keeps their file open until Close.
type Lives struct {
	Journal Journal
	file    *os.File
	size    int64
}

// Note is the journal's, for an entry of which only the life has changed, as with a signal or an allocation. It is one small append.
func (l *Lives) Note(entry *Entry) error {
	note := bytes.NewBuffer(append(make([]byte, 0, 512), '\n'))
	err := json.MarshalWrite(note, &lifeNote{entry.Serial, entry.Pod.Lifecycle})
	if err == nil {
		err = l.add(entry.Pod.ID, note.Bytes())
	}
	if err != nil {
		l.Close()
		return fmt.Errorf("writing the node's journal: %w", err)
	}
	return nil
}

// add starts the file afresh when it is full or not open, which drops any note that was cut short.
func (l *Lives) add(pod string, note []byte) (err error) {
	l.size += int64(len(note))
	if l.file != nil && l.size <= maxLifeBytes {
		_, err = l.file.Write(note)
		return err
	}
	l.Close()
	file := path(l.Journal.Memory, pod) + lifeSuffix
	if err := fsutil.Write(file, note, 0o600); err != nil {
		return err
	}
	l.size = 0
	l.file, err = fsutil.OpenEnd(file)
	return err
}

// Close lets go of the file. A later note opens it again.
func (l *Lives) Close() {
	if l.file != nil {
		l.file.Close()
	}
	l.file = nil
}

// readLife brings the entry of a file up to its newest note. One that was cut short was never acted on, and is passed over.
func readLife(file string, entry *Entry) error {
	notes, err := os.ReadFile(file + lifeSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for line := range bytes.Lines(notes) {
		var note lifeNote
		if json.Unmarshal(line, &note) == nil && note.Serial > entry.Serial {
			entry.Serial, entry.Pod.Lifecycle = note.Serial, note.Life
		}
	}
	return err
}
