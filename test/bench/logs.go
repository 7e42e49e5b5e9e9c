package main

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const (
	logLineBytes = 100
	logLines     = 1_000_000
)

func logging(t *trial) {
	z := t.side.(*zeroSide)
	// write has a new pod log at a rate, and then reads all of it back.
	write := func(lines, rate int) (writing, cpu, reading float64) {
		actor := z.startActor("talker")
		defer z.zero.Delete("talker")
		cpu = t.cpuDuring(func() {
			writing = t.download(actorAddress(actor), fmt.Sprintf("/log?lines=%d&rate=%d", lines, rate), 0)
		})
		var log counter
		reading = z.timeOutput(&log, "logs", "talker")
		t.expect("lines in the log", log.lines, lines)
		t.expect("bytes in the log", log.bytes, lines*logLineBytes)
		return writing, cpu, reading
	}
	const seconds = 2
	for range t.rounds {
		_, slowCPU, fewRead := write(logLines/10, logLines/10/seconds)
		_, cpu, read := write(logLines, logLines/seconds)
		t.recordGrowth("log-cpu", "log-growth", slowCPU/seconds, cpu/seconds)
		t.recordGrowth("logs", "logs-growth", fewRead, read)
		flatOut, _, _ := write(logLines, 0)
		t.record("log-rate", logLines*1000/flatOut)
	}
}

// firstWrite is a counter that notes when it is first written to.
type firstWrite struct {
	counter
	at time.Time
}

func (w *firstWrite) Write(data []byte) (int, error) {
	if w.at.IsZero() {
		w.at = time.Now()
	}
	return w.counter.Write(data)
}

// logAndAwait has an actor log some lines, and returns once its log has a total.
func (z *zeroSide) logAndAwait(name string, actor api.Unit, lines, total int) {
	z.t.download(actorAddress(actor), fmt.Sprintf("/log?lines=%d&rate=0", lines), 0)
	z.zero.Eventually(func() error {
		var last api.LogLine
		text := z.zero.CLI("logs", name, "--unit", actor.Key, "--tail", "1", "--json").Stdout
		if err := json.Unmarshal([]byte(text), &last); err != nil || last.Number != total {
			return fmt.Errorf("the log ends with %q", text)
		}
		return nil
	})
}

func mergedLogs(t *trial) {
	const linesEach = 10_000
	z := t.side.(*zeroSide)
	z.zero.Push(lab.Actor(t))
	z.zero.Apply(fmt.Sprintf(`{"name": "crowd", "settings": {"replicas": %d}, "pod": {%s,
		"containers": [{"name": "actor", "image": "actor:lab", "limits": {"memory_mib": 32}}]}}`, t.Pods, lab.ActorListens))
	z.awaitWorkload("crowd", t.Pods)
	for _, actor := range z.zero.Units("crowd") {
		z.logAndAwait("crowd", actor, linesEach, linesEach)
	}
	for range 5 * t.rounds {
		var log firstWrite
		began := time.Now()
		z.timeOutput(&log, "logs", "crowd")
		t.expect("lines in the logs", log.lines, t.Pods*linesEach)
		t.record("logs-units", log.at.Sub(began).Seconds()*1000)
	}
}

func logsSince(t *trial) {
	const printed = 1000
	z := t.side.(*zeroSide)
	// prepare gives a function that times the reading of a new pod's last lines.
	prepare := func(name string, kept int) func() float64 {
		actor := z.startActor(name)
		z.logAndAwait(name, actor, kept-printed, kept-printed)
		since := time.Now().Format(time.RFC3339Nano)
		z.logAndAwait(name, actor, printed, kept)
		return func() float64 {
			var log counter
			took := z.timeOutput(&log, "logs", name, "--since", since)
			t.expect("lines since then", log.lines, printed)
			return took
		}
	}
	ofFew, ofMany := prepare("short", logLines/10), prepare("long", logLines)
	for range 10 * t.rounds {
		few, many := ofFew(), ofMany()
		t.record("logs-since", many)
		t.record("logs-since-growth", many/few)
	}
}
