package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/control/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// ledger is all that control has acknowledged to some callers and writers.
type ledger struct {
	c       *lab.Cluster
	enough  atomic.Bool
	mutex   sync.Mutex
	granted map[string]api.Allocation
	holders map[string]string
	// applied holds each revision's VERSION, and read the events that a reader has been given.
	applied map[int]string
	read    []unit.Event
}

func (l *ledger) with(look func() error) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return look()
}

// passing reports whether an error is one that a caller should answer by trying again.
func passing(err error) bool { return api.Is(err, api.Unavailable) || api.Is(err, api.Exhausted) }

// allocate holds a unit for a moment, again and again. It repeats its key until it has an answer.
func (l *ledger) allocate(ctx context.Context, caller int) error {
	for round, unanswered := 0, false; !l.enough.Load() || unanswered; time.Sleep(30 * time.Millisecond) {
		key := fmt.Sprint(caller, "-", round)
		held, err := client.Call(ctx, l.c.Client, api.Allocate, lab.At("arena").WithHeader(api.IdempotencyHeader, key), api.NewAllocation{WaitSeconds: 60})
		if unanswered = passing(err); unanswered {
			continue
		}
		round++
		err = errors.Join(err, l.with(func() error {
			other := l.holders[held.Unit.ID]
			if l.granted[held.ID], l.holders[held.Unit.ID] = held, key; other != "" {
				return fmt.Errorf("%s and %s both hold %+v", key, other, held)
			}
			return nil
		}))
		if err != nil {
			return err
		}
		if shown, err := l.c.Nodes[0].Socket(ctx, held.Unit, http.MethodGet, "/state", ""); err != nil || shown.Allocation == nil || shown.Allocation.ID != held.ID {
			return fmt.Errorf("%s holds %+v, and its pod shows %+v: %v", key, held, shown, err)
		}
		_ = l.with(func() error { delete(l.holders, held.Unit.ID); return nil })
		if _, err := l.c.Nodes[0].Socket(ctx, held.Unit, http.MethodPost, "/signals/release", strconv.Itoa(held.Generation)); err != nil {
			return err
		}
	}
	return nil
}

func (l *ledger) apply(ctx context.Context, writer int) error {
	for round := 0; !l.enough.Load(); round++ {
		time.Sleep(50 * time.Millisecond)
		version := 2*round + writer
		plan, err := client.Send[api.Plan](ctx, l.c.Client, api.PlanWorkload.Endpoint, lab.At("paper"), strings.NewReader(actors("paper", "", version, `"replicas": 0`)))
		var applied api.Applied
		if err == nil {
			applied, err = client.Call(ctx, l.c.Client, api.ApplyWorkload, lab.At("paper"), plan.Apply())
		}
		if passing(err) || api.Is(err, api.Conflict) {
			continue
		}
		if err := errors.Join(err, l.with(func() error {
			other := l.applied[applied.Revision]
			if l.applied[applied.Revision] = strconv.Itoa(version); other != "" {
				return fmt.Errorf("the revision %d was given to the versions %s and %d", applied.Revision, other, version)
			}
			return nil
		})); err != nil {
			return err
		}
	}
	return nil
}

func (l *ledger) follow(ctx context.Context, _ int) error {
	for ; !l.enough.Load(); time.Sleep(50 * time.Millisecond) {
		page, err := client.Get(ctx, l.c.Client, api.ListEvents, lab.At("arena").With("after", strconv.Itoa(len(l.read))))
		if err != nil && !passing(err) {
			return err
		}
		l.read = append(l.read, page.Events...)
	}
	return nil
}

// progress waits until both sorts of work have gone on for a while.
func (l *ledger) progress() {
	count := func() (granted, applied int) {
		_ = l.with(func() error { granted, applied = len(l.granted), len(l.applied); return nil })
		return granted, applied
	}
	granted, applied := count()
	l.c.Eventually(func() error {
		if g, a := count(); g < granted+12 || a < applied+4 {
			return fmt.Errorf("%d allocations and %d applies were made\n%s", g-granted, a-applied, l.c.Nodes[0].Output())
		}
		return nil
	})
}

func podPIDs(z *lab.Zero) string {
	var pids []int
	for _, process := range z.PodProcesses() {
		pids = append(pids, process.PID)
	}
	return fmt.Sprint(slices.Sorted(slices.Values(pids)))
}

func TestNothingAcknowledgedIsLostWhenControlOrPostgreSQLFails(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{PostgreSQL: true, Nodes: [][]string{nil}})
	c.Push(lab.Actor(t))
	c.PutSecret("word", []byte("not-in-the-database"))
	c.Push(lab.Busybox(t).With("late:lab", nil))
	serve(c.Zero, "arena", actors("arena", `"ready"`, 1, `"pool": {"ready": 3, "max": 3}`))
	standby := c.AddStandby() // the node joined before there was one
	c.Eventually(func() error {
		if memory, _ := os.ReadFile(filepath.Join(c.Nodes[0].Dir, "control")); !strings.Contains(string(memory), standby.URL) {
			return fmt.Errorf("the node knows of %s", memory)
		}
		return nil
	})
	contains(t, succeeds(t, c, "node", "controls"), c.Controls[0].URL+"  active", standby.URL+"  standby")
	pods := podPIDs(c.Nodes[0].Zero)

	l := &ledger{c: c, granted: map[string]api.Allocation{}, holders: map[string]string{}, applied: map[int]string{}}
	var working sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer working.Wait()
	defer cancel()
	for i, work := range []func(context.Context, int) error{l.apply, l.apply, l.allocate, l.allocate, l.allocate, l.allocate, l.follow} {
		working.Go(func() {
			if err := work(ctx, i); err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		})
	}
	// Each fault is undone only once another process serves, so the old one comes back to a newer epoch.
	for _, fault := range []struct {
		name        string
		cause, undo func(*lab.ControlProcess)
	}{
		{"kill", func(p *lab.ControlProcess) { p.Signal(syscall.SIGKILL) }, (*lab.ControlProcess).Start},
		{"pause", func(p *lab.ControlProcess) { pauseWithAWrite(t, p) }, func(p *lab.ControlProcess) { p.Signal(syscall.SIGCONT) }},
		{"cut", func(p *lab.ControlProcess) { p.Plug(false) }, func(p *lab.ControlProcess) { p.Plug(true) }},
		{"restart", func(*lab.ControlProcess) { c.Database.Crash(); c.Database.Start() }, func(*lab.ControlProcess) {}},
	} {
		old, epoch := c.WaitControls(0, 1)
		l.progress()
		began := time.Now()
		fault.cause(old)
		if active, _ := c.WaitControls(epoch, 0); active == old && fault.name != "restart" {
			t.Fatalf("%s: the old process is still the active one", fault.name)
		}
		l.progress()
		t.Logf("%s: work went on after %v", fault.name, time.Since(began))
		fault.undo(old)
	}
	c.WaitControls(0, 1)
	l.enough.Store(true)
	working.Wait()
	l.check(t)
	equal(t, "the pods' processes", podPIDs(c.Nodes[0].Zero), pods)
	if namespaces := lab.Call(c.Zero, api.ListNamespaces, client.At(), api.None{}).Namespaces; len(namespaces) != 1 {
		t.Errorf("the process that was paused has made %+v", namespaces)
	}

	// What was given to the first process alone serves from the other.
	if active, epoch := c.WaitControls(0, 1); active != standby {
		active.Signal(syscall.SIGKILL)
		c.WaitControls(epoch, 0)
	}
	late := serve(c.Zero, "late", workload("late", strings.Replace(shell("c", stay, `"env": {"WORD": {"secret": "word"}}`), "busybox", "late", 1)))[0]
	equal(t, "the secret", output(t, c.Zero, "late", late, "echo $WORD"), "not-in-the-database")
	contains(t, succeeds(t, c, "status"), "late")
	key, _ := os.ReadFile(filepath.Join(standby.Dir, "secrets.key"))
	stored := c.Database.SQL(t, "zero1", "SELECT encode(value, 'escape') FROM objects")
	for _, hidden := range []string{"not-in-the-database", "PRIVATE KEY", strings.Split(string(key), "\n")[1]} {
		equal(t, "sight of "+hidden, strings.Contains(stored, hidden) || !strings.Contains(stored, `"sealed"`), false)
	}
}

// pauseWithAWrite stops a process and leaves a request in its socket, which it will find when it goes on.
func pauseWithAWrite(t *testing.T, p *lab.ControlProcess) {
	direct := p.Direct()
	if _, err := client.Get(t.Context(), direct, api.ListNodes, client.At()); err != nil {
		t.Fatal(err)
	}
	p.Signal(syscall.SIGSTOP)
	answered := make(chan error, 1)
	go func() {
		_, err := client.Call(t.Context(), direct, api.CreateNamespace, client.At(), api.NewNamespace{Name: "stale"})
		answered <- err
	}()
	t.Cleanup(func() {
		if err := <-answered; !t.Failed() && !api.Is(err, api.Unavailable) {
			t.Errorf("the process that was paused answered %v", err)
		}
	})
}

func (l *ledger) check(t *testing.T) {
	z := l.c.Zero
	z.WaitWorkload("arena", "to settle", func(w api.Workload) bool { return w.Status.State == api.WorkloadReady && w.Status.Allocated == 0 })
	held, given := map[string]string{}, 0
	stored := z.Events("arena")
	for i, event := range stored {
		if event.Sequence != i+1 || i < len(l.read) && (l.read[i].ID != event.ID || l.read[i].Type != event.Type || l.read[i].UnitID != event.UnitID) {
			t.Fatalf("event %d is stored as %+v, which is not what was read", i+1, event)
		}
		_, granted := l.granted[event.Data.AllocationID]
		switch event.Type {
		case unit.EventAllocated:
			equal(t, "the holder of a unit that is allocated", held[event.UnitID], "")
			held[event.UnitID] = event.Data.AllocationID
		case unit.EventReleased:
			equal(t, "a caller had the allocation that ended by "+event.Data.Reason, granted, event.Data.Reason == "release")
			if delete(held, event.UnitID); granted {
				given++
			}
		}
	}
	equal(t, "allocations in the log", given, len(l.granted))
	equal(t, "events were read that are not stored", len(l.read) > len(stored), false)
	for revision, version := range l.applied {
		stored := lab.Call(z, api.GetRevision, lab.At("paper", strconv.Itoa(revision)), api.None{})
		equal(t, fmt.Sprint("revision ", revision), stored.Pod.Containers[0].Env["VERSION"], spec.EnvValue{Text: version})
	}
}

func TestZeroDevRunsOnPostgreSQL(t *testing.T) {
	t.Parallel()
	z := lab.Start(t, lab.Options{PostgreSQL: true})
	z.Push(lab.Busybox(t))
	z.Apply(workload("idle", shell("c", stay)))
	z.Kill(lab.Control)
	z.WaitState("idle", api.WorkloadReady)
	if stores, _ := filepath.Glob(z.Dir + "/control/zero.db*"); len(stores) > 0 {
		t.Errorf("it has made %v", stores)
	}
}
