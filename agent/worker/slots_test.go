package worker

import (
	"path/filepath"
	"testing"

	"github.com/zero/zero/agent/host"
)

func TestASlotRestsThroughRestarts(t *testing.T) {
	file, used := filepath.Join(t.TempDir(), "slots"), map[int]bool{}
	const ended = 3
	for pods := 1; pods < 30; pods++ {
		s := OpenSlots(file)
		s.skipOnce(ended)
		for range pods {
			slot, err := s.take()
			if err != nil || used[slot] || slot == ended {
				t.Fatalf("after %d pods, got the slot %d: %v", len(used), slot, err)
			}
			used[slot] = true
			s.set(slot, false)
		}
	}
}

func TestARestingSlotServesWhenNoOtherIsLeft(t *testing.T) {
	var s Slots
	s.skipOnce(7)
	for pods := range host.Slots - 3 {
		if _, err := s.take(); err != nil {
			t.Fatalf("after %d pods: %v", pods, err)
		}
	}
	if slot, err := s.take(); err == nil {
		t.Errorf("a full node gave the slot %d", slot)
	}
}
