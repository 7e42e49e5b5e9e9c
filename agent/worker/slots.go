package worker

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/zero/zero/agent/host"
)

const (
	// slotsLine is the stored format, with its version. It has one length, so it is written in place even on a full disk.
	slotsLine = "1 %04d\n"
	// slotsStride is how many slots one write of it covers.
	slotsStride = 16
)

// slots hands out the numbers from which pods get their address and host IDs. It goes round, through restarts and
// reboots, so that a slot rests as long as it can: other nodes' rules may still take its address for the last pod's.
type slots struct {
	mu    sync.Mutex
	taken [host.Slots]bool
	// resting slots are passed over once.
	resting [host.Slots]bool
	last    int
	// file says where the next agent goes on, which is covered slots ahead of last.
	file    string
	covered int
}

// ResumeSlots goes on from where the last agent may have come to. A file that is missing or torn counts as the start.
func (m *Machine) ResumeSlots(file string) {
	text, _ := os.ReadFile(file)
	var last uint
	_, _ = fmt.Sscanf(string(text), "1 %d\n", &last)
	m.slots.file, m.slots.last = file, int(last%host.Slots)
}

// take passes over the first two and the last address, which are not for pods.
func (s *slots) take() (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range 2 * host.Slots {
		s.last, s.covered = (s.last+1)%host.Slots, s.covered-1
		if s.resting[s.last] {
			s.resting[s.last] = false
		} else if s.last > 1 && s.last < host.Slots-1 && !s.taken[s.last] {
			s.taken[s.last] = true
			s.cover()
			return s.last, nil
		}
	}
	return 0, errors.New("the node has no address left for a pod; waiting for one to stop")
}

// cover keeps the file ahead. A pod that cannot write it cannot write its journal either, so a failure is left to that.
func (s *slots) cover() {
	if s.covered >= 0 {
		return
	}
	file, err := os.OpenFile(s.file, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	if _, err := fmt.Fprintf(file, slotsLine, (s.last+slotsStride)%host.Slots); err == nil {
		s.covered = slotsStride
	}
}

func (s *slots) set(slot int, taken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken[slot] = taken
}

// rest is for the slot of a pod that has lately ended, however long ago it was handed out.
func (s *slots) rest(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resting[slot] = true
}
