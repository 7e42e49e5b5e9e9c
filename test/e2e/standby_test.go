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

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// clients allocate, apply and read events, until there has been enough.
type clients struct {
	*lab.Checker
	c      *lab.Cluster
	enough atomic.Bool
}

// isTransient reports whether an error is one that a caller should answer by trying again.
func isTransient(err error) bool { return api.Is(err, api.Unavailable) || api.Is(err, api.Exhausted) }

// allocate holds a unit for a moment, again and again. It repeats its key until it has an answer.
func (l *clients) allocate(ctx context.Context, caller int) error {
	for round, unanswered := 0, false; !l.enough.Load() || unanswered; time.Sleep(30 * time.Millisecond) {
		key := fmt.Sprint(caller, "-", round)
		held, err := l.Allocate(ctx, "arena", key, 60)
		unanswered = isTransient(err)
		if unanswered {
			continue
		}
		round++
		if err != nil {
			return err
		}
		if shown, err := l.c.Nodes[0].Socket(ctx, held.Unit, http.MethodGet, "/state", ""); err != nil || shown.Allocation == nil ||
			shown.Allocation.ID != held.ID {
			return fmt.Errorf("%s holds %+v, and its pod shows %+v: %v", key, held, shown, err)
		}
		l.Done(held)
		if _, err := l.c.Nodes[0].Socket(ctx, held.Unit, http.MethodPost, "/signals/release", strconv.Itoa(held.Generation)); err != nil {
			return err
		}
	}
	return nil
}

func (l *clients) apply(ctx context.Context, writer int) error {
	for round := 0; !l.enough.Load(); round++ {
		time.Sleep(50 * time.Millisecond)
		plan, err := l.Plan(ctx, "paper", actors("paper", "", 2*round+writer, `"replicas": 0`))
		if err == nil {
			_, err = l.Apply(ctx, plan)
		}
		if err != nil && !isTransient(err) && !api.Is(err, api.Conflict) {
			return err
		}
	}
	return nil
}

func (l *clients) follow(ctx context.Context, _ int) error {
	for ; !l.enough.Load(); time.Sleep(50 * time.Millisecond) {
		if _, err := l.Follow(ctx, "arena", 0); err != nil && !isTransient(err) {
			return err
		}
	}
	return nil
}

func (l *clients) counts() (granted, applied int) {
	_, granted = l.Counts("arena")
	applied, _ = l.Counts("paper")
	return granted, applied
}

// progress waits until both sorts of work have gone on for a while.
func (l *clients) progress() {
	granted, applied := l.counts()
	l.c.Eventually(func() error {
		if g, a := l.counts(); g < granted+12 || a < applied+4 {
			return fmt.Errorf("%d allocations and %d applies were made\n%s", g-granted, a-applied, l.c.Nodes[0].Output())
		}
		return nil
	})
}

// podPIDs leaves out the helpers, which come and go with a test's own commands.
func podPIDs(z *lab.Zero) string {
	var pids []int
	for _, process := range z.PodProcesses() {
		if !slices.Contains(process.Args, "--helper") {
			pids = append(pids, process.PID)
		}
	}
	return fmt.Sprint(slices.Sorted(slices.Values(pids)))
}

// awaitKnown waits until every node has heard of a standby.
func awaitKnown(c *lab.Cluster, standby *lab.ControlProcess) {
	for _, n := range c.Nodes {
		c.Eventually(func() error {
			if memory, _ := os.ReadFile(filepath.Join(n.Dir, "control")); !strings.Contains(string(memory), standby.URL) {
				return fmt.Errorf("%s knows of %s", n.Name, memory)
			}
			return nil
		})
	}
}

func TestNothingAcknowledgedIsLostWhenControlOrPostgreSQLFails(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{PostgreSQL: true, Nodes: [][]string{nil}})
	c.Push(lab.Actor(t))
	c.PutSecret("word", []byte("not-in-the-database"))
	c.Push(lab.Busybox(t).With("late:lab", nil))
	serve(c.Zero, "arena", actors("arena", `"ready"`, 1, `"pool": {"ready": 3, "max": 3}`))
	standby := c.AddStandby() // the node joined before there was one
	awaitKnown(c, standby)
	contains(t, succeeds(t, c, "node", "controls"), c.Controls[0].URL+"  active", standby.URL+"  standby")
	pods := podPIDs(c.Nodes[0].Zero)

	l := &clients{Checker: lab.NewChecker(c.Client), c: c}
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
	late := serve(c.Zero, "late",
		workload("late", strings.Replace(shell("c", stay, `"env": {"WORD": {"secret": "word"}}`), "busybox", "late", 1)))[0]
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

func (l *clients) check(t *testing.T) {
	l.c.WaitWorkload("arena", "to settle", func(w api.Workload) bool {
		return w.Status.State == api.WorkloadReady && w.Status.Allocated == 0
	})
	_, revisions := l.Audit(t.Context(), "paper")
	stored, allocations := l.Audit(t.Context(), "arena")
	if err := errors.Join(revisions, allocations); err != nil {
		t.Fatal(err)
	}
	granted, _ := l.counts()
	released := slices.DeleteFunc(stored, func(e unit.Event) bool {
		return e.Type != unit.EventReleased || e.Data.Reason != unit.ReasonRelease
	})
	equal(t, "allocations that their callers ended", len(released), granted)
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
