package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	contract "github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

const (
	forkMiB = 16
	// changedPages is how many pages of 8 KiB, in one large file, a moving volume's pod writes each time, ten times a second.
	changedPages = 16
)

// fork times a copy of a running sandbox whose kept root holds forkMiB.
func fork(t *trial) {
	z := t.side.(*zeroSide)
	s := withVolume(z.spec("box", 0, 0), 0, "")
	s.Pod.Volumes, s.Pod.Containers[0].Root = map[string]spec.Volume{"root": {SizeMiB: 1024}}, &spec.Root{Volume: "root"}
	t.must(z.planAndApply(s))
	start := func(key string, in api.UnitStart) api.Unit {
		in.WaitSeconds = 60
		started := lab.Call(z.zero, api.StartUnit, lab.At("box", key), in)
		if started.State != api.UnitReady {
			t.Fatalf("the unit %s is %s: %s", key, started.State, started.Reason)
		}
		t.must(t.awaitAnswer(started.Address))
		return started
	}
	start("source", api.UnitStart{})
	source := z.zero.Volume("box.source.root").ID
	t.must(os.WriteFile(volumeDir(t, z.zero, source)+"/upper/file", bytes.Repeat([]byte{1}, forkMiB<<20), 0o600))
	for round := range t.rounds {
		t.rest()
		t.record("fork", milliseconds(func() { start(fmt.Sprint("fork-", round), api.UnitStart{From: "source"}) }))
	}
}

// volumeDir is where a node has mounted a volume for its pod.
func volumeDir(t *trial, node *lab.Zero, id string) string {
	found, err := filepath.Glob(node.Host.Path("/run/zero/*/volumes/" + id + ".*/data"))
	if err != nil || len(found) != 1 {
		t.Fatalf("the volume %s is mounted at %v: %v", id, found, err)
	}
	return found[0]
}

// moveDowntime moves a unit back and forth, while a file that is all of its volume's data keeps changing.
func moveDowntime(t *trial) {
	c, z := t.startCluster(2)
	t.must(z.planAndApply(withVolume(z.spec("held", 1, 0), z.importFilesOn(c.Nodes[0].Name, "held", 1, t.DataMiB<<20), "/data")))
	const volume = "held.0.data"
	for round := range t.rounds {
		before := c.WaitState("held", api.WorkloadReady)[0]
		t.rest()
		file := volumeDir(t, c.NodeOf(before).Zero, c.Volume(volume).ID) + "/0/0"
		var writing sync.WaitGroup
		writing.Go(func() { t.changeUntilUnmounted(file) })
		to := c.Nodes[(round+1)%2].Name
		moved := c.WaitOperation(volume, lab.Call(c.Zero, api.MoveVolume, lab.At(volume), api.Move{Node: to}).Operation)
		if moved.Error != "" {
			t.Fatalf("%s", moved.Error)
		}
		writing.Wait()
		c.WaitUnit("held", "to be ready on "+to, func(u api.Unit) bool { return u.Node == to && u.State == api.UnitReady })
		var down, up time.Time
		for _, event := range c.Events("held") {
			switch event.Type {
			case contract.EventDraining:
				down = event.Time
			case contract.EventReady:
				up = event.Time
			}
		}
		t.record("move-downtime", float64(up.Sub(down).Microseconds())/1000)
	}
}

// changeUntilUnmounted writes to pages of a file at random, as a database would.
func (t *trial) changeUntilUnmounted(name string) {
	for page := make([]byte, 8<<10); ; time.Sleep(100 * time.Millisecond) {
		file, err := os.OpenFile(name, os.O_WRONLY, 0)
		if err != nil {
			return
		}
		for range changedPages {
			binary.BigEndian.PutUint64(page, rand.Uint64())
			_, _ = file.WriteAt(page, rand.Int64N(int64(t.DataMiB)<<7)<<13) // the volume may be on its way out
		}
		file.Close()
	}
}
