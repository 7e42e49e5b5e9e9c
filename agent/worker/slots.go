package worker

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/internal/stored"
)

const (
	// slotsLine is the file's format and a slot. It has one length, so it is written in place even on a full disk.
	slotsLine = "%d %04d\n"
	// slotsStride is how many slots one write of it covers.
	slotsStride = 16
)

// slotsMigrations are those of the file that Slots keeps.
var slotsMigrations stored.Migrations

// Slots hands out the numbers from which pods get their address and host IDs. It goes round-robin, through restarts and
// reboots, so that a slot is reused as late as possible: other nodes' rules may still take its address for the last pod's.
type Slots struct {
	mu    sync.Mutex
	taken [host.Slots]bool
	// skip marks the slots to skip once.
	skip [host.Slots]bool
	last int
	// file has the slot after which the next agent continues. That lies ahead of last by the number in reserved.
	file     string
	reserved int
}

// OpenSlots continues after the last slot that an earlier agent may have used. A missing or torn file counts as the start.
func OpenSlots(file string) (*Slots, error) {
	text, _ := os.ReadFile(file)
	words, err := slotsMigrations.ParseLine(file, text)
	if err != nil {
		return nil, err
	}
	var last uint64
	if len(words) > 0 {
		last, _ = strconv.ParseUint(words[0], 10, 64)
	}
	return &Slots{file: file, last: int(last % host.Slots)}, nil
}

// take skips the first two and the last address, which are not for pods.
func (s *Slots) take() (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range 2 * host.Slots {
		s.last, s.reserved = (s.last+1)%host.Slots, s.reserved-1
		if s.skip[s.last] {
			s.skip[s.last] = false
		} else if s.last > 1 && s.last < host.Slots-1 && !s.taken[s.last] {
			s.taken[s.last] = true
			s.reserve()
			return s.last, nil
		}
	}
	return 0, errors.New("the node has no address left for a pod; waiting for one to stop")
}

// reserve keeps the file ahead. A pod that cannot write it cannot write its journal either, so a failure is left to that.
func (s *Slots) reserve() {
	if s.reserved >= 0 {
		return
	}
	file, err := os.OpenFile(s.file, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	if _, err := fmt.Fprintf(file, slotsLine, slotsMigrations.Format(), (s.last+slotsStride)%host.Slots); err == nil {
		s.reserved = slotsStride
	}
}

func (s *Slots) set(slot int, taken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken[slot] = taken
}

// skipOnce is for the slot of a pod that has lately ended, however long ago it was handed out.
func (s *Slots) skipOnce(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skip[slot] = true
}
