package pod

import (
	"strconv"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// living is a running pod under the contract, with its clocks and its assignment.
type living struct {
	Pod
	now        lifecycle.Now
	assignment link.Assignment
}

func live() *living {
	l := &living{Pod: podOf(spec.RestartAlways, spec.Main), now: lifecycle.Now{Instant: 1, Wall: epoch}}
	l.Spec.Policy = &spec.Policy{ReadyWhen: spec.ReadyOnSignal}
	l.assignment.Lifecycle.DrainSeconds = 60
	l.turn()
	_ = l.say(unit.Ready)
	return l
}

// turn is one turn of a worker's loop.
func (l *living) turn() {
	l.ApplyAssignment(&l.assignment, l.now)
	l.Lifecycle.Tick(l.assignment.Lifecycle, l.now)
	l.StopIfDrained(l.now)
	settle(&l.Pod, l.now.Wall)
	if l.Containers[0].Step == Running {
		l.Probed(0, "")
	}
	l.EmitEvents("node", l.now.Wall)
}

func (l *living) say(signal unit.Signal) error {
	defer l.turn()
	return l.HandleSignal(unit.SignalRequest{Signal: signal, Generation: l.Lifecycle.Taken}, l.now)
}

func (l *living) offer(ttl int) (taken bool) {
	generation := l.Lifecycle.Answered + 1
	l.assignment.Lifecycle.Claim = &link.Claim{Allocation: unit.Allocation{ID: strconv.Itoa(generation), Generation: generation},
		TTLSeconds: ttl}
	l.turn()
	return l.Lifecycle.Taken == generation
}

func (l *living) pass(d time.Duration) {
	l.now = lifecycle.Now{Instant: l.now.Instant + lifecycle.Instant(d), Wall: l.now.Wall.Add(d)}
	l.turn()
}

// restartAgent takes the pod through the journal's form.
func (l *living) restartAgent() {
	data, _ := json.Marshal(&l.Pod)
	l.Pod = (Pod{})
	if json.Unmarshal(data, &l.Pod) != nil {
		panic(string(data))
	}
	l.Resumed(l.now.Wall)
	l.turn()
}

func TestBusyAnAllocationAndAStopAreOrdered(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := live()
		// What the process and a caller have been promised, kept apart from the pod's own books.
		var busy, reserved, asking, held, refusing, shutDown bool
		var deadline lifecycle.Instant
		told := 0
		t.Repeat(map[string]func(*rapid.T){
			"signal": func(t *rapid.T) {
				signal, stopping := rapid.SampledFrom(unit.Signals).Draw(t, "signal"), l.End != nil
				err := l.say(signal)
				protects := signal == unit.Busy || signal == unit.Reserve || signal == unit.Allocate
				if refused := protects && stopping || signal == unit.Release && !held; refused != api.Is(err, api.Conflict) {
					t.Fatalf("%s gave %v", signal, err)
				} else if refused {
					return
				}
				switch signal {
				case unit.Busy, unit.Idle:
					busy, reserved, asking = signal == unit.Busy, false, asking && signal == unit.Busy
				case unit.Reserve:
					busy, reserved, asking, held = true, true, false, false
				case unit.Allocate:
					busy, reserved, asking = busy && !reserved, false, !held
				case unit.Accepting:
					refusing = true
				case unit.Release:
					busy, held = false, false
				case unit.Shutdown:
					held, shutDown = false, true
				}
			},
			"allocate": func(t *rapid.T) {
				if held {
					return
				}
				free := l.Ready() && !busy && !asking && !refusing && deadline == 0
				held = l.offer(0)
				if held != free {
					t.Fatalf("taken: %t, free: %t", held, free)
				}
			},
			"stop": func(t *rapid.T) {
				seconds := min(l.assignment.Lifecycle.DrainSeconds, rapid.IntRange(0, 60).Draw(t, "seconds"))
				l.assignment.Stop, l.assignment.Lifecycle.DrainSeconds = "rollout", seconds
				if at := l.now.Instant + lifecycle.Instant(seconds)*lifecycle.Instant(time.Second); deadline == 0 || at < deadline {
					deadline = at
				}
				l.turn()
			},
			"crash": func(t *rapid.T) {
				if l.Containers[0].Step != Running {
					return
				}
				l.Exited(0, api.Exit{Code: 1, At: l.now.Wall, Reason: "exited"})
				l.turn()
				if (held || asking) && l.End == nil || l.Ready() {
					t.Fatalf("after a crash: %+v", l.Pod)
				}
				busy, reserved, asking, held, refusing = false, false, false, false, false
			},
			"time": func(t *rapid.T) { l.pass(time.Duration(rapid.IntRange(1, 20).Draw(t, "seconds")) * time.Second) },
			"set the clock": func(t *rapid.T) {
				l.now.Wall = l.now.Wall.Add(time.Duration(rapid.IntRange(-72, 72).Draw(t, "hours")) * time.Hour)
				l.turn()
			},
			"restart the agent": func(*rapid.T) { l.restartAgent() },
			"": func(t *rapid.T) {
				overdue := deadline != 0 && l.now.Instant >= deadline
				if waiting := l.End == nil; waiting && (shutDown || overdue || deadline != 0 && !busy && !held && !asking) ||
					!waiting && (busy || held || asking) && !overdue && !shutDown {
					t.Fatalf("busy %t, held %t, overdue %t: %+v", busy, held, overdue, l.Pod)
				}
				if held != (l.Lifecycle.Allocation != nil) || l.Balanced() && (refusing || deadline != 0) {
					t.Fatalf("held %t, refusing %t: %+v", held, refusing, l.Lifecycle)
				}
				for _, event := range l.Status().Lifecycle.Events {
					told++
					if event.Number != told || unit.ValidateData(unit.Version, event.Type, event.Data) != nil {
						t.Fatalf("event %d is %+v", told, event)
					}
				}
				l.assignment.Lifecycle.AckedEvent = told
				l.ApplyAssignment(&l.assignment, l.now)
			},
		})
	})
}

func TestATimeToLiveEndsOnlyAnAllocationThatWasNeverBusy(t *testing.T) {
	l := live()
	l.offer(10)
	l.pass(9 * time.Second)
	if l.Lifecycle.Allocation == nil {
		t.Fatal("it lapsed early")
	}
	l.pass(time.Second)
	if l.Lifecycle.Allocation != nil || !l.offer(10) {
		t.Fatalf("it did not lapse: %+v", l.Lifecycle)
	}
	_, _ = l.say(unit.Busy), l.say(unit.Idle)
	l.pass(time.Hour)
	if l.Lifecycle.Allocation == nil {
		t.Fatal("it lapsed though the unit had been busy")
	}
}

func TestAStartRestartsTheIdleClockUnlessItComesTooLate(t *testing.T) {
	l := live()
	l.assignment.Lifecycle.IdleSeconds = 10
	l.pass(time.Hour)
	_ = l.say(unit.Idle)
	l.pass(9 * time.Second)
	l.assignment.Lifecycle.Wakes = 1
	l.restartAgent()
	l.pass(9 * time.Second)
	if l.End != nil {
		t.Fatal("it stopped early")
	}
	l.pass(time.Second)
	l.assignment.Lifecycle.Wakes = 2
	l.turn()
	if l.End == nil || l.Status().Lifecycle.Draining != unit.ReasonIdle || l.Status().Lifecycle.Wakes != 1 {
		t.Fatalf("%+v", l.Status())
	}
}

func TestEventsMergeWhileControlIsAwayAndEndAtTheTruth(t *testing.T) {
	l := live()
	for range lifecycle.Backlog {
		_, _ = l.say(unit.Busy), l.say(unit.Idle)
	}
	_ = l.say(unit.Busy)
	if events := l.Status().Lifecycle.Events; len(events) != lifecycle.Backlog {
		t.Fatalf("%d events are kept", len(events))
	}
	l.assignment.Lifecycle.AckedEvent = lifecycle.Backlog
	l.turn()
	if events := l.Status().Lifecycle.Events; len(events) != 1 || events[0].Type != unit.EventBusy {
		t.Fatalf("then come %+v", events)
	}
}

func TestAPodThatFlapsMakesFewEventsWhichEndAtTheTruth(t *testing.T) {
	l := live()
	var last unit.EventType
	// flap goes on for ten seconds, while control stores every event, and gives how many there were.
	flap := func() int {
		before := l.Lifecycle.EventLog.Count
		for i := range 1000 {
			_ = l.say([]unit.Signal{unit.Busy, unit.Idle}[i%2])
			if events := l.Lifecycle.EventLog.Events; len(events) > 0 {
				last = events[len(events)-1].Type
			}
			l.assignment.Lifecycle.AckedEvent = l.Lifecycle.EventLog.Count
			l.pass(10 * time.Millisecond)
		}
		return l.Lifecycle.EventLog.Count - before
	}
	if made := flap(); made < lifecycle.SignalBurst || made > lifecycle.SignalBurst+10 {
		t.Fatalf("it made %d events", made)
	}
	l.restartAgent()
	if made := flap(); made > 11 {
		t.Fatalf("it made %d more under a new agent", made)
	}
	_ = l.say(unit.Accepting)
	_ = l.say(map[unit.EventType]unit.Signal{unit.EventBusy: unit.Idle, unit.EventIdle: unit.Busy}[last])
	for wait := l.Lifecycle.Tick(l.assignment.Lifecycle, l.now); wait > 0; wait = l.Lifecycle.Tick(l.assignment.Lifecycle, l.now) {
		l.pass(wait)
	}
	if told := l.Lifecycle.EventLog; !told.NotAccepting || told.Activity != l.Lifecycle.Activity {
		t.Fatalf("the events end at %+v", told)
	}
	l.now.Wall = l.now.Wall.Add(-time.Hour)
	if made := flap(); made < lifecycle.SignalBurst {
		t.Fatalf("it made %d events after the clock was set back", made)
	}
}

func TestControlHearsOfBusyAtOnceAndOfFewOfItsEnds(t *testing.T) {
	l := live()
	say := func(signal unit.Signal) (busy bool) {
		_ = l.say(signal)
		l.assignment.Lifecycle.AckedEvent = l.Lifecycle.EventLog.Count
		l.pass(10 * time.Millisecond)
		return l.Status().Lifecycle.Busy
	}
	ends := 0
	for range 1000 { // twenty seconds
		if !say(unit.Busy) {
			t.Fatal("control is not told of busy")
		}
		if !say(unit.Idle) {
			ends++
		}
	}
	if ends < lifecycle.SignalBurst/2 || ends > lifecycle.SignalBurst/2+22 {
		t.Fatalf("control is told of %d ends", ends)
	}
	// Whichever the last event was, the last end is told.
	for range 2 {
		say(unit.Busy)
		say(unit.Idle)
		for wait := l.Lifecycle.Tick(l.assignment.Lifecycle, l.now); wait > 0; wait = l.Lifecycle.Tick(l.assignment.Lifecycle, l.now) {
			l.pass(wait)
		}
		if l.Status().Lifecycle.Busy {
			t.Fatal("the pod stays busy for control")
		}
	}
}
