package dir

import (
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/unit"
)

// Writer keeps a directory's files up to date. Its first Write writes them all.
type Writer struct {
	Dir Dir
	// written is what the files contain, or nil if that is not known.
	written *unit.Files
}

// document is one of the files.
type document struct {
	name  string
	value func(*unit.Files) any
}

var (
	contract   = document{"contract", func(f *unit.Files) any { return &f.Contract }}
	identity   = document{"unit", func(f *unit.Files) any { return &f.Unit }}
	userData   = document{"user-data", func(f *unit.Files) any { return &f.UserData }}
	allocation = document{"allocation", func(f *unit.Files) any { return f.Allocation }}
	state      = document{"state", func(f *unit.Files) any { return &f.State }}
	counters   = document{"counters", func(f *unit.Files) any { return f.Counters }}
)

// The files are written in these orders, with an allocation and without.
var (
	allocatedOrder = []document{contract, identity, userData, counters, allocation, state}
	freeOrder      = []document{allocation, contract, identity, userData, counters, state}
)

func (d Dir) path(of document) string { return string(d) + "/" + of.name + ".json" }

// RemoveFiles removes what a Writer has made.
func (d Dir) RemoveFiles() (err error) {
	for _, each := range freeOrder {
		err = errors.Join(err, os.RemoveAll(d.path(each)))
	}
	return err
}

// Write replaces, each in one step, the files that differ, once they have passed their schemas.
// An allocation appears after its labels, user data and counts, and goes before them.
func (w *Writer) Write(next unit.Files) error {
	last := w.written
	w.written = nil
	order := allocatedOrder
	if next.Allocation == nil {
		order = freeOrder
	}
	for _, d := range order {
		if d.name == counters.name && next.Counters == nil || last != nil && reflect.DeepEqual(d.value(last), d.value(&next)) {
			continue
		}
		if err := w.write(d, &next); err != nil {
			return fmt.Errorf("writing the contract's %s.json: %w", d.name, err)
		}
	}
	w.written = &next
	return nil
}

func (w *Writer) write(d document, files *unit.Files) error {
	data, err := json.Marshal(d.value(files), json.Deterministic(true))
	if err != nil {
		return err
	}
	if err := unit.Validate(files.Contract.Version, d.name, data); err != nil {
		return err
	}
	return fsutil.Write(w.Dir.path(d), append(data, '\n'), 0o644)
}
