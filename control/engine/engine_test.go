package engine_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/memcontrol"
)

// reminder is a stored kind with a timer, as a new controller would add.
type reminder struct {
	Due  time.Time `json:"due"`
	Rung int       `json:"rung"`
}

var (
	reminders = state.Define[reminder]("reminder")
	ringer    = engine.Controller{
		Kind: "reminder",
		Triggers: func(_ state.View, changes db.Changes, wake func(string, time.Duration)) {
			for _, change := range reminders.Writes(changes) {
				wake(change.Key, 0)
			}
		},
		Reconcile: func(tx *state.Tx, key string) (wake time.Time) {
			switch r := reminders.Get(tx, key); {
			case r == nil || r.Due.IsZero():
			case tx.Now.Before(r.Due):
				return r.Due
			default:
				reminders.Put(tx, key, &reminder{Rung: r.Rung + 1})
			}
			return wake
		},
	}
	errFull = errors.New("the disk is full")
)

func remind(key string, in time.Duration) engine.Command {
	return func(tx *state.Tx) error {
		reminders.Put(tx, key, &reminder{Due: tx.Now.Add(in)})
		return nil
	}
}

func TestAControllersTimerOutlastsARestartAndAFailedCommit(t *testing.T) {
	c := memcontrol.New(t, engine.Config{Controllers: []engine.Controller{ringer}})
	rung := func(want int) {
		t.Helper()
		if got := reminders.Get(c.View(), "tea").Rung; got != want {
			t.Fatalf("it has rung %d times, not %d", got, want)
		}
	}
	must.Do(t, c.Do(remind("tea", time.Minute)))
	c.Restart()
	c.Advance(59 * time.Second)
	rung(0)
	c.Store.Fail = func() error { return errFull }
	c.Advance(5 * time.Second)
	rung(0)
	c.Store.Fail = nil
	c.Advance(engine.RetryDelay)
	rung(1)
	c.Restart()
	c.Advance(time.Hour)
	rung(1)
}

func TestARefusedOrPanickingCommandLeavesNothingAndHarmsNoOther(t *testing.T) {
	c := memcontrol.New(t, engine.Config{Controllers: []engine.Controller{ringer}})
	errs := c.Engine.Step(
		remind("before", 0),
		func(tx *state.Tx) error { return errors.Join(remind("refused", 0)(tx), errFull) },
		func(tx *state.Tx) error { panic(remind("panicked", 0)(tx)) },
		remind("after", 0))
	if errs[0] != nil || !errors.Is(errs[1], errFull) || !api.Is(errs[2], api.Internal) || errs[3] != nil {
		t.Fatalf("the commands gave %v", errs)
	}
	if kept := slices.Sorted(maps.Keys(maps.Collect(reminders.All(c.View())))); fmt.Sprint(kept) != "[after before]" ||
		c.Store.Count("reminder") != 2 {
		t.Fatalf("%v are in memory, and %d in the store", kept, c.Store.Count("reminder"))
	}
}

func TestAFailedCommitLeavesNoTraceAndEndsNoSession(t *testing.T) {
	c := memcontrol.New(t, engine.Config{})
	must.Do(t, c.Join("before", nil))
	session := c.Feeds.Open("before", must.Get(c.BeginSession("before")), nil)
	must.Do(t, c.Report("before", link.Report{Host: &api.Host{}}))

	c.Store.Fail = func() error { return errFull }
	if err := c.Join("during", nil); !api.Is(err, api.Unavailable) {
		t.Fatalf("got %v, want unavailable", err)
	}
	c.Store.Fail = nil
	must.Do(t, c.Join("after", nil))

	nodes := maps.Collect(state.Nodes.All(c.View()))
	if _, open := session.Take(); !open || !nodes["before"].Connected() {
		t.Error("the session has ended")
	}
	if nodes["during"] != nil || nodes["after"].Subnet != netip.MustParsePrefix("10.208.4.0/22") {
		t.Errorf("the failed join has left %+v, and the next has %s", nodes["during"], nodes["after"].Subnet)
	}
}

// run has an engine's loop go on until the test ends, on a store that calls a function in each commit.
func run(t testing.TB, commit func() error) *engine.Engine {
	objects := memcontrol.NewStore()
	objects.Fail = commit
	e := must.Get(engine.New(objects, engine.Config{}))
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { e.Run(ctx) })
	t.Cleanup(running.Wait)
	t.Cleanup(stop)
	return e
}

func TestAReaderNeitherWaitsForACommitNorSeesIt(t *testing.T) {
	committing, proceed := make(chan struct{}), make(chan struct{})
	e := run(t, func() error {
		close(committing)
		<-proceed
		return nil
	})
	done := make(chan state.View)
	go func() { done <- must.Get(e.Update(t.Context(), remind("tea", 0))) }()
	<-committing
	during := e.View()
	close(proceed)
	if after := <-done; reminders.Get(after, "tea") == nil || reminders.Get(during, "tea") != nil {
		t.Fatalf("during the commit a reader saw %v, and afterwards %v", reminders.Get(during, "tea"), reminders.Get(after, "tea"))
	}
}
