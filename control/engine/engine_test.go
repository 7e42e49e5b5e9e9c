package engine_test

import (
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/schemas/api"
)

// fullDisk is a real store whose commits can be made to fail.
type fullDisk struct {
	*store.Term
	full atomic.Bool
}

func (d *fullDisk) Commit(objects []store.Object) error {
	if d.full.Load() {
		return errors.New("the disk is full")
	}
	return d.Term.Commit(objects)
}

func TestAFailedCommitLeavesNoTrace(t *testing.T) {
	objects, err := store.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "zero.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer objects.Close()
	term, err := objects.Lead(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer term.Close()
	disk := &fullDisk{Term: term}
	e, err := engine.New(disk)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go e.Run(ctx)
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

	disk.full.Store(true)
	if err := add("during"); !api.Is(err, api.Unavailable) {
		t.Fatalf("got %v, want unavailable", err)
	}
	<-feed.Ended() // so that the node reports afresh
	disk.full.Store(false)
	if err := add("after"); err != nil {
		t.Fatal(err)
	}
	if !has("before") || has("during") || !has("after") {
		t.Fatalf("before: %v, during: %v, after: %v", has("before"), has("during"), has("after"))
	}
}
