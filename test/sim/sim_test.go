package sim

import (
	"bytes"
	"encoding/hex"
	"flag"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 8, "how many seeds to run")
	rounds    = flag.Int("rounds", 4, "how many rounds of faults and recovery each seed has")
	everyStep = flag.Bool("every-step", false, "compare the state with a fresh load of the store after every step")
	history   = flag.Int("history", 60, "how many of the history's last lines a failure shows")
)

func TestMain(m *testing.M) {
	// The store fails on purpose, so only a panic is worth its line.
	slog.SetDefault(slog.New(slog.NewTextHandler(panicsOnly{}, nil)))
	m.Run()
}

type panicsOnly struct{}

func (panicsOnly) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(" panic=")) {
		return os.Stderr.Write(line)
	}
	return len(line), nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must.Succeed(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func TestSimulatedFaultsBreakNoInvariant(t *testing.T) {
	began, steps, faults, total := cpuTime(), 0, map[string]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+*seeds && !t.Failed(); seed++ {
		s := newSimulation(seed)
		if err := s.run(*rounds); err != nil {
			t.Errorf("seed %d: %v\n%s\nReplay it with: make sim SIM='-seed %[1]d -seeds 1 -rounds %[4]d -every-step'",
				seed, err, strings.Join(s.history[max(0, len(s.history)-*history):], "\n"), *rounds)
		}
		steps += s.steps
		for kind, count := range s.faults {
			faults[kind], total = faults[kind]+count, total+count
		}
	}
	t.Logf("%d faults in %d steps, %.0f a CPU minute: %v", total, steps, float64(total)/(cpuTime()-began).Minutes(), faults)
}

func TestASeedReplaysExactly(t *testing.T) {
	trace := func(seed uint64) string {
		s := newSimulation(seed)
		must.Do(t, s.run(*rounds))
		return hex.EncodeToString(s.trace.Sum(nil))
	}
	last := ""
	for seed := *firstSeed; seed <= *firstSeed+*seeds/20; seed++ {
		first, second := trace(seed), trace(seed)
		if first != second || first == last {
			t.Fatalf("seed %d has the traces %s and %s, and the seed before it %q", seed, first, second, last)
		}
		last = first
	}
}
