//go:build vm

package guest

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// pauseRounds is fixed, so that no run is stopped at a good moment.
const pauseRounds = 5

var largeMiB = flag.Int("large-mib", 4096, "how much the larger volume holds")

// snapshot waits longer than the lab does, since copying is slow under emulation.
func snapshot(z *lab.Zero, volume string) api.Operation {
	started := lab.Call(z, api.SnapshotVolume, lab.At(volume), api.NewSnapshot{Name: "one"})
	for z.Volume(volume).Operation != nil {
		time.Sleep(time.Second)
	}
	taken := z.WaitOperation(volume, started)
	if taken.Error != "" {
		z.Fatalf("the snapshot of %s: %s", volume, taken.Error)
	}
	return taken
}

// TestSnapshotPause is a benchmark. A pause is the longest that one synced write of the pod takes, from the request for a snapshot until
// its copy is on the disk. The two volumes take turns, so that a change in the machine's speed falls on both.
func TestSnapshotPause(t *testing.T) {
	z := start(t)
	sizes := []int{64, *largeMiB}
	var writers []writer
	for i, dataMiB := range sizes {
		name := fmt.Sprint("db", i)
		w := startWriter(z, name, writerSpec(name, dataMiB+dataMiB/8+64, "", ""))
		for at := 0; at < dataMiB; at += 64 {
			w.run(fmt.Sprintf("dd if=/dev/zero of=/data/%d bs=1M count=64 conv=fsync", at))
		}
		writers = append(writers, w)
	}
	awaitMapped(z, 2)
	pauses := make([][]float64, len(sizes))
	for round := range pauseRounds {
		for i, w := range writers {
			volume := w.name + ".0.data"
			w.writes()
			taken := snapshot(z, volume)
			_, pause := w.writes()
			pauses[i] = append(pauses[i], pause)
			t.Logf("round %d, %4d MiB: the longest write took %.0f ms; the snapshot reports %d ms, and took %v",
				round+1, sizes[i], pause, taken.PausedMS, taken.FinishedAt.Sub(taken.StartedAt))
			if result := z.CLI("volume", "delete", volume, "--snapshot", "one", "--confirm", volume); result.Code != 0 {
				t.Fatalf("%+v", result)
			}
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(pauses[i]))[pauseRounds/2] }
	t.Logf("medians: %.0f ms at %d MiB and %.0f ms at %d MiB, a ratio of %.2f",
		median(0), sizes[0], median(1), sizes[1], median(1)/median(0))
	if median(1) > 2*median(0) {
		t.Error("the target is a ratio of at most 2")
	}
}
