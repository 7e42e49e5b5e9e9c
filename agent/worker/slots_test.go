package worker

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/internal/must"
)

func TestNoSlotIsSoonReusedThroughRestarts(t *testing.T) {
	file, used := filepath.Join(t.TempDir(), "slots"), map[int]bool{}
	const ended = 3
	for pods := 1; pods < 30; pods++ {
		s := must.Get(OpenSlots(file))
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

func TestASkippedSlotServesWhenNoOtherIsLeft(t *testing.T) {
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

func TestSlotsOpenInFormat1AndANewerOneIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "slots")
	must.Do(t, os.WriteFile(file, []byte("1 0018\n"), 0o600))
	if slot, err := must.Get(OpenSlots(file)).take(); slot != 19 {
		t.Errorf("after slot 18 comes %d: %v", slot, err)
	}
	must.Do(t, os.WriteFile(file, []byte("99 0018\n"), 0o600))
	if _, err := OpenSlots(file); err == nil || !strings.Contains(err.Error(), "has format 99") {
		t.Errorf("a newer format gives %v", err)
	}
}
