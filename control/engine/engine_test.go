package engine_test

import (
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// fullDisk is a real store whose commits can be made to fail, after a call that may hold them up.
type fullDisk struct {
	*store.Term
	full atomic.Pointer[func()]
}

func (d *fullDisk) Commit(objects []store.Object) error {
	if hold := d.full.Load(); hold != nil {
		(*hold)()
		return errors.New("the disk is full")
	}
	return d.Term.Commit(objects)
}

func start(t *testing.T) (*engine.Engine, *fullDisk) {
	objects, err := store.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "zero.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { objects.Close() })
	term, err := objects.Lead(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(term.Close)
	disk := &fullDisk{Term: term}
	e, err := engine.New(disk)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { e.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return e, disk
}

func TestAFailedCommitLeavesNoTrace(t *testing.T) {
	e, disk := start(t)
	ctx := t.Context()
	add := func(name string) error {
		return e.Write(ctx, func(s *state.State, at state.Moment) error {
			s.AddNode(&state.Node{Name: name}, at.Now)
			s.AddToken(state.Token{Hash: name})
			return nil
		})
	}
	has := func(name string) (found bool) {
		if err := e.Read(func(s *state.State) error { found = s.Nodes[name] != nil; return nil }); err != nil {
			t.Fatal(err)
		}
		if _, token := e.Token(name); token != found {
			t.Fatalf("half of the change %s shows", name)
		}
		return found
	}
	if err := add("before"); err != nil {
		t.Fatal(err)
	}
	feed, err := e.Attach(ctx, "before")
	if err != nil {
		t.Fatal(err)
	}

	disk.full.Store(new(func() {}))
	if err := add("during"); !api.Is(err, api.Unavailable) {
		t.Fatalf("got %v, want unavailable", err)
	}
	<-feed.Ended() // so that the node reports afresh
	disk.full.Store(nil)
	if err := add("after"); err != nil {
		t.Fatal(err)
	}
	if !has("before") || has("during") || !has("after") {
		t.Fatalf("before: %v, during: %v, after: %v", has("before"), has("during"), has("after"))
	}
}

func TestAPreviewWaitsOnlyForCommitsThatBearOnItsWorkload(t *testing.T) {
	e, disk := start(t)
	if err := e.Write(t.Context(), func(s *state.State, _ state.Moment) error {
		s.AddNamespace(&state.Namespace{Name: "n"})
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	addWeb := func(s *state.State, at state.Moment) error {
		w := &state.Workload{ID: at.NewID(), Namespace: "n", Name: "web", Kind: spec.Job}
		content, err := state.NewContent(&spec.Pod{})
		s.AddWorkload(w)
		s.AddRevision(w, api.Revision{}, content)
		return err
	}
	addSecret := func(s *state.State, _ state.Moment) error {
		s.AddSecret(&state.Secret{Namespace: "n", Name: "word"}, func(string) []byte { return nil })
		return nil
	}
	for _, c := range []struct {
		name, planned string
		change        func(*state.State, state.Moment) error
		waits         bool
	}{
		{"another workload", "db", addWeb, false},
		{"the workload itself", "web", addWeb, true},
		{"a secret", "db", addSecret, true},
	} {
		sawUnsaved := make(chan bool, 1)
		disk.full.Store(new(func() {
			disk.full.Store(nil)
			previewed := make(chan struct{})
			go func() {
				defer close(previewed)
				_ = e.Preview(state.WorkloadPath("n", c.planned), func(s *state.State) error {
					sawUnsaved <- len(s.Namespaces["n"].Workloads)+len(s.Namespaces["n"].Secrets) > 0
					return nil
				})
			}()
			patience := map[bool]time.Duration{false: time.Minute, true: 50 * time.Millisecond}[c.waits]
			select {
			case <-previewed:
			case <-time.After(patience):
			}
		}))
		if err := e.Write(t.Context(), c.change); !api.Is(err, api.Unavailable) {
			t.Fatalf("%s: got %v, want unavailable", c.name, err)
		}
		if <-sawUnsaved == c.waits {
			t.Errorf("during a commit of %s that was then lost, a preview waited: %v", c.name, !c.waits)
		}
	}
}
