// Package journal keeps what an agent must know of each pod after its own death, or its node's.
//
// An entry has two copies. One, in memory, follows every change and serves a
// restarted agent. The other, on disk, is synced before the pod starts and
// after it ends, and tells a rebooted node what it ran.
//
// Each copy is a file of JSON lines. The first line is the whole entry. Any later one is an update, which replaces the entry's
// small, changing part, so that a signal or an allocation does not encode the pod's spec again.
package journal

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/link"
)

// Entry is all that is known of a pod. It holds no secret.
type Entry struct {
	Format     int             `json:"format"`
	Assignment link.Assignment `json:"assignment"`
	Node       link.Node       `json:"node"`
	// Slot gives the pod its address and its host IDs. It is 0 until the pod has one, and counts for nothing once it has ended.
	Slot int     `json:"slot"`
	Pod  pod.Pod `json:"pod"`
}

// update is a line after the first. Its pod has no spec.
type update struct {
	Slot int     `json:"slot"`
	Pod  pod.Pod `json:"pod"`
}

// Journal is the directories of the two copies.
type Journal struct{ Memory, Disk string }

// SaveDurably writes the copy on disk.
func (j Journal) SaveDurably(entry *Entry) error {
	data, err := encode(*entry)
	if err == nil {
		err = fsutil.WriteDurably(path(j.Disk, entry.Pod.ID), data, 0o600)
	}
	return writeError(err)
}

func encode(entry Entry) ([]byte, error) {
	entry.Format = migrations.Format()
	return json.Marshal(&entry)
}

func writeError(err error) error {
	if err != nil {
		return fmt.Errorf("writing the node's journal: %w", err)
	}
	return nil
}

func path(dir, id string) string { return filepath.Join(dir, id+".json") }

// Forget removes a pod's entry.
func (j Journal) Forget(id string) error {
	inMemory := path(j.Memory, id)
	return errors.Join(fsutil.Remove(path(j.Disk, id)), fsutil.Remove(inMemory+format1LifeSuffix), fsutil.Remove(inMemory))
}

// Load reads every entry. A pod that only the disk knows has ended with a reboot.
func (j Journal) Load() (map[string]*Entry, error) {
	entries := map[string]*Entry{}
	for _, dir := range []string{j.Disk, j.Memory} {
		names, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			file := filepath.Join(dir, name.Name())
			if strings.HasSuffix(file, format1LifeSuffix) {
				continue
			}
			if !strings.HasSuffix(file, ".json") { // a write that was cut short
				_ = os.Remove(file)
				continue
			}
			entry, err := read(file)
			if err != nil {
				return nil, fmt.Errorf("the node's journal: %w", err)
			}
			if dir == j.Disk {
				entry.Pod.Rebooted()
			}
			entries[entry.Pod.ID] = entry
		}
	}
	return entries, nil
}

func read(file string) (*Entry, error) {
	data, err := migrations.Read(file)
	if err != nil {
		return nil, err
	}
	first, updates, _ := bytes.Cut(data, []byte("\n"))
	var entry Entry
	if err := json.Unmarshal(first, &entry); err != nil {
		return nil, fmt.Errorf("reading %s: %w", file, err)
	}
	if entry.Pod.Spec == nil {
		return nil, fmt.Errorf("%s names no spec", file)
	}
	for line := range bytes.Lines(updates) {
		// A line that a kill cut short was never acted on.
		if !jsontext.Value(line).IsValid() {
			break
		}
		var next update
		if err := json.Unmarshal(line, &next); err != nil {
			return nil, fmt.Errorf("reading %s: %w", file, err)
		}
		next.Pod.Spec = entry.Pod.Spec
		entry.Slot, entry.Pod = next.Slot, next.Pod
	}
	return &entry, nil
}
