package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/contract/life"
	"github.com/zero/zero/volumes/files"
)

// Beside an entry in memory lies a file of lifeNotes, each after a newline, which starts afresh at maxLifeBytes.
const (
	lifeSuffix   = ".life"
	maxLifeBytes = 32 << 10
)

// lifeNote is a change of an entry's life alone. It counts if it is newer than the entry.
type lifeNote struct {
	Serial int       `json:"serial"`
	Life   life.Life `json:"life"`
}

// NoteLife is Note for an entry of which only the life has changed, as with a signal or an allocation. It is one small append.
func (j Journal) NoteLife(entry *Entry) error {
	file, note := path(j.Memory, entry.Pod.ID)+lifeSuffix, bytes.NewBufferString("\n")
	if err := json.MarshalWrite(note, &lifeNote{entry.Serial, entry.Pod.Life}); err != nil {
		return err
	}
	size, err := files.Append(file, note.Bytes())
	if err == nil && size > maxLifeBytes+int64(note.Len()) {
		err = files.Write(file, note.Bytes(), 0o600)
	}
	if err != nil {
		return fmt.Errorf("writing the node's journal: %w", err)
	}
	return nil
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
			entry.Serial, entry.Pod.Life = note.Serial, note.Life
		}
	}
	return err
}
