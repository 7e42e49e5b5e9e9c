package main

import (
	"time"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
)

// agonesBridge compares pods that have the contract with pods that also have Agones' SDK.
func agonesBridge(t *trial) {
	z := t.side.(*zeroSide)
	names := map[bool]string{false: "without", true: "with"}
	resize := func(agones bool, pods int) float64 {
		wanted := z.spec(names[agones], pods, 0)
		wanted.Pod.Policy = &spec.Policy{Agones: agones, ReadyWhen: spec.ReadyOnProbes}
		return milliseconds(func() {
			t.must(z.planAndApply(wanted))
			t.awaitAnswers(z.awaitWorkload(wanted.Name, pods))
		})
	}
	// added starts one pod of each in turn, beside a number that run already.
	added := func(running, samples int, settle func()) float64 {
		took := map[bool][]float64{}
		for i := range 2 * samples {
			agones := i%2 == 1
			settle()
			took[agones] = append(took[agones], resize(agones, running+1))
			resize(agones, running)
		}
		return max(0.1, median(took[true])-median(took[false]))
	}
	pause := func() { time.Sleep(200 * time.Millisecond) } // for the last pod's clean-up
	awaitNoBridge := func() {
		for pause(); len(z.zero.Running(lab.AgonesBridge)) > 0; {
			pause()
		}
	}
	t.record("agones-start-first", added(0, 2*t.rounds, awaitNoBridge))
	resize(false, 1)
	resize(true, 1)
	t.record("agones-start", added(1, 10*t.rounds, pause))
	resize(false, 0)
	t.rest()
	t.record("agones-memory-first", t.memoryMiB(isBridge))

	resize(true, t.Pods)
	for _, u := range z.zero.Units(names[true]) {
		watch, err := z.zero.Pod(u).Dial(t.ctx, "tcp", "127.0.0.1:9358")
		t.must(err)
		defer watch.Close()
		_, err = watch.Write([]byte("GET /watch/gameserver HTTP/1.1\r\nHost: localhost\r\n\r\n"))
		t.must(err)
		_, err = watch.Read(make([]byte, 1))
		t.must(err)
	}
	t.rest()
	t.record("agones-memory", t.memoryMiB(isBridge)/float64(t.Pods))
}

func isBridge(p lab.Process) bool { return len(p.Args) > 1 && p.Args[1] == string(lab.AgonesBridge) }
