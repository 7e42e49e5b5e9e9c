package sim

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/must"
)

var epoch = time.Date(2027, 3, 27, 12, 0, 30, 0, time.UTC)

const (
	stormTicks = 150
	// keepEvents is small, so that logs are trimmed.
	keepEvents = 100
	// sampleEvery is how many steps lie between two loads of the store, without -every-step.
	sampleEvery = 20
)

// simulation is one run. Nothing in it may depend on the order of a map, or on a clock or random number but its own.
type simulation struct {
	random *rand.Rand
	// now is the true time since the start, and clockError how far control's wall clock is from it.
	now, clockError time.Duration
	// storm is set while users, pods and faults do all they can.
	storm bool

	control  process
	nodes    []*node
	pods     map[string]*pod // all that any node has been given
	manifest []*workload
	callers  []*caller
	checker  checker

	serial, steps int
	faults        map[string]int
	history       []string
	// trace takes in the history, each commit, each update and each report.
	trace hash.Hash
}

// violation ends a run, by a panic.
type violation struct{ error }

func newSimulation(seed uint64) *simulation {
	s := &simulation{random: rand.New(rand.NewPCG(seed, 0)), pods: map[string]*pod{}, faults: map[string]int{}, trace: sha256.New()}
	s.checker = newChecker(s)
	for i := range 3 + s.random.IntN(2) {
		s.nodes = append(s.nodes, newNode(s, i))
	}
	for _, i := range s.random.Perm(len(workloadNames))[:4] {
		s.manifest = append(s.manifest, &workload{name: workloadNames[i]})
	}
	if seed%4 == 0 {
		for i, name := range sharingNames {
			s.manifest[i].name = name
		}
	}
	return s
}

// Helper and Fatalf make the simulation a must.T.
func (s *simulation) Helper() {}

func (s *simulation) Fatalf(format string, args ...any) {
	panic(violation{fmt.Errorf("at %.3f s: %s", s.now.Seconds(), fmt.Sprintf(format, args...))})
}

func (s *simulation) run(rounds int) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = cause.error
		default:
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	s.control.create(s)
	s.converge()
	for range rounds {
		s.storm = true
		// Some storms are mild, so that a rollout gets far between two faults.
		faultRate := pick(s, 0.1, 0.5, 0.8)
		for range stormTicks {
			if s.chance(faultRate) {
				s.injectFault()
			}
			for s.chance(0.4) {
				s.act()
			}
			s.tick(s.upTo(pick(s, 20*time.Millisecond, 300*time.Millisecond, time.Second)))
		}
		s.heal()
		// Bad revisions get the time to do harm.
		for range 25 {
			s.tick(time.Second)
		}
		s.converge()
	}
	return nil
}

func (s *simulation) tick(by time.Duration) {
	s.now += by
	for _, n := range s.nodes {
		n.tick()
	}
	s.checker.checkLivePods()
	s.tickCallers()
	s.control.tick()
}

// converge repairs what an operator would, and waits until all is as control wants it.
func (s *simulation) converge() {
	s.log("the cluster is left to converge")
	unsettled := ""
	for range 400 {
		s.tick(700 * time.Millisecond)
		if !s.control.up {
			continue
		}
		s.repair()
		unsettled = s.checker.unsettled()
		if unsettled == "" {
			s.checker.checkAgainstStore()
			s.checker.checkPlansFulfilled()
			return
		}
	}
	s.checker.require(false, converges, "%s", unsettled)
}

func (s *simulation) log(format string, args ...any) {
	line := fmt.Sprintf("%9.3f ", s.now.Seconds()) + fmt.Sprintf(format, args...)
	s.history = append(s.history, line)
	s.trace.Write([]byte(line))
}

// transmit gives a message as its receiver decodes it, so that the two ends share no memory.
func transmit[M any](s *simulation, message M) (received M) {
	data := must.Get(json.Marshal(&message, json.Deterministic(true)))
	s.trace.Write(data)
	must.Succeed(json.Unmarshal(data, &received))
	return received
}

func (s *simulation) next() int {
	s.serial++
	return s.serial
}

func (s *simulation) chance(p float64) bool { return s.random.Float64() < p }

func (s *simulation) upTo(limit time.Duration) time.Duration {
	return time.Duration(1+s.random.Int64N(limit.Milliseconds())) * time.Millisecond
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.random.IntN(len(choices))] }

func inOrder[V any](byKey map[string]V) (values []V) {
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		values = append(values, byKey[key])
	}
	return values
}
