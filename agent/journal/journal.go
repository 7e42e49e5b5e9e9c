// Package journal keeps what an agent must know of each pod after its own death, or its node's.
//
// An entry has two copies. One, in memory, follows every change and serves a
// restarted agent. The other, on disk, is synced before the pod starts and
// after it ends, and tells a rebooted node what it ran.
package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/stored"
	"github.com/zero/zero/schemas/link"
)

// Format is the version of an entry.
const Format = 1

// Entry is all that is known of a pod. It holds no secret.
type Entry struct {
	Format     int             `json:"format"`
	Assignment link.Assignment `json:"assignment"`
	Node       link.Node       `json:"node"`
	// Slot gives the pod its address and its host IDs. It is 0 until the pod has one, and counts for nothing once it has ended.
	Slot int     `json:"slot"`
	Pod  pod.Pod `json:"pod"`
	// Serial rises with each note.
	Serial int `json:"serial"`
}

// Journal is the directories of the two copies.
type Journal struct{ Memory, Disk string }

// Save records an entry until the node reboots.
func (j Journal) Save(entry *Entry) error { return write(fsutil.Write, j.Memory, entry) }

// SaveDurably records an entry through a power cut.
func (j Journal) SaveDurably(entry *Entry) error { return write(fsutil.WriteDurably, j.Disk, entry) }

func write(store func(string, []byte, fs.FileMode) error, dir string, entry *Entry) error {
	versioned := *entry
	versioned.Format = Format
	data, err := json.Marshal(versioned)
	if err == nil {
		err = store(path(dir, entry.Pod.ID), data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("writing the node's journal: %w", err)
	}
	return nil
}

func path(dir, id string) string { return filepath.Join(dir, id+".json") }

// Forget drops a pod's entry.
func (j Journal) Forget(id string) error {
	return errors.Join(fsutil.Remove(path(j.Disk, id)), fsutil.Remove(path(j.Memory, id)+lifeSuffix), fsutil.Remove(path(j.Memory, id)))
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
			if strings.HasSuffix(file, lifeSuffix) {
				continue
			}
			if !strings.HasSuffix(file, ".json") { // a write that was cut short
				_ = os.Remove(file)
				continue
			}
			entry, err := stored.ReadJSON[Entry](file, nil)
			if err == nil && entry.Pod.Spec == nil {
				err = fmt.Errorf("%s names no spec", file)
			}
			if err == nil {
				err = readLife(file, entry)
			}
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
