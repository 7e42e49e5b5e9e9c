// Package worker carries out what package pod decides. Each pod has one worker,
// whose loop alone changes its state; the slow work runs beside the loop, one action at a time.
package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zero/zero/agent/journal"
	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/contract/life"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
)

// Worker owns one pod.
type Worker struct {
	machine *Machine
	// view is the entry as last journalled.
	view  atomic.Pointer[site]
	ended chan struct{}

	inbox struct {
		sync.Mutex
		orders
	}
	wake   chan struct{}
	events chan func()

	// The rest belongs to the loop.
	entry    journal.Entry
	lives    journal.Lives
	unnoted  bool
	orders   orders
	acting   *running
	progress string
	reported link.PodStatus
	watches  map[watch]context.CancelFunc
	contract servedContract
	routed   routed
	// afterStep, if set, is told how the next step's journalling went.
	afterStep func(error)
}

// orders are the latest word from control, or from the agent as it shuts the node down.
type orders struct {
	assignment *link.Assignment
	// revision has secrets, so it is never journalled, and is nil until control has spoken to this process.
	revision  *link.Revision
	stop      string
	withdrawn bool
}

// running is the action under way.
type running struct {
	pod.Action
	cancel context.CancelFunc
}

// New makes the worker of a pod that control has just assigned.
func New(machine *Machine, node link.Node, assignment link.Assignment, revision *link.Revision) *Worker {
	w := Adopt(machine, journal.Entry{Assignment: lasting(assignment), Node: node,
		Pod: pod.Make(assignment.Pod, revision.Revision, revision.Pod)})
	w.Assign(assignment, revision)
	return w
}

// Adopt makes the worker of a journalled pod.
func Adopt(machine *Machine, entry journal.Entry) *Worker {
	entry.Pod.Resumed(time.Now())
	if entry.Pod.Stage == pod.Ended {
		machine.slots.rest(entry.Slot)
		entry.Slot = 0
	}
	machine.slots.set(entry.Slot, true)
	w := &Worker{
		machine: machine, entry: entry, ended: make(chan struct{}), wake: make(chan struct{}, 1), events: make(chan func()),
		watches: map[watch]context.CancelFunc{}, unnoted: true, lives: journal.Lives{Journal: machine.Journal},
	}
	w.view.Store(w.site())
	_ = w.syncRoutes()   // the loop tries again
	_ = w.syncContract() // before its status says that the files show an allocation; the first step tries again
	return w
}

// Assign passes on control's latest assignment, with its revision if that is new. Like Stop and Withdraw, it does not block.
func (w *Worker) Assign(assignment link.Assignment, revision *link.Revision) {
	w.order(func(o *orders) {
		o.assignment, o.revision = &assignment, cmp.Or(revision, o.revision)
	})
}

// Stop ends the pod without a drain.
func (w *Worker) Stop(cause string) { w.order(func(o *orders) { o.stop = cause }) }

// Withdraw ends the pod, once it has done any work that control did not know of, and then has it forgotten with its logs.
func (w *Worker) Withdraw() { w.order(func(o *orders) { o.withdrawn = true }) }

func (w *Worker) order(change func(*orders)) {
	w.inbox.Lock()
	defer w.inbox.Unlock()
	change(&w.inbox.orders)
	loop.Wake(w.wake)
}

// Ended is closed once the pod holds nothing but logs.
func (w *Worker) Ended() <-chan struct{} { return w.ended }

// Pod is the pod as last journalled.
func (w *Worker) Pod() *pod.Pod { return &w.view.Load().Pod }

// Status is what control is told of the pod as last journalled.
func (w *Worker) Status() link.PodStatus {
	view := w.view.Load()
	status := view.Pod.Status()
	status.Address = view.address()
	status.Unit = link.UnitPath(view.Assignment.Namespace, view.Assignment.Workload, view.Assignment.UnitKey)
	return status
}

// Run works until the pod is forgotten, which it reports, or until the context ends, which leaves the pod as it is.
func (w *Worker) Run(ctx context.Context) (forgotten bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer w.contract.close()
	defer w.lives.Close()
	announceEnd := sync.OnceFunc(func() { close(w.ended) })
	for {
		due := w.takeOrders()
		var alarm <-chan time.Time
		again := w.step(ctx)
		again = earliest(again, due, w.contract.rotateAt)
		if !again.IsZero() {
			alarm = time.After(time.Until(again))
		}
		if w.entry.Pod.Stage == pod.Ended {
			w.lives.Close()
			announceEnd()
			if w.orders.withdrawn {
				w.forget()
				return true
			}
		}
		select {
		case <-ctx.Done():
			return false
		case event := <-w.events:
			event()
		case <-w.contract.Written():
			w.readSignals()
		case <-w.wake:
		case <-alarm:
		}
	}
}

// earliest takes zero for never.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}

// lasting is what the journal keeps of an assignment: no key, and nothing that the pod's life has taken in.
func lasting(assignment link.Assignment) link.Assignment {
	assignment.Orders = link.Orders{DrainSeconds: assignment.Orders.DrainSeconds, IdleSeconds: assignment.Orders.IdleSeconds}
	return assignment
}

// takeOrders gives the time at which the pod's life needs another look.
func (w *Worker) takeOrders() (again time.Time) {
	w.inbox.Lock()
	w.orders = w.inbox.orders
	w.inbox.Unlock()
	if w.orders.assignment != nil {
		w.entry.Assignment = lasting(*w.orders.assignment)
	}
	if w.orders.stop != "" {
		w.entry.Pod.Stop(w.orders.stop)
	}
	if w.orders.withdrawn && w.entry.Pod.End == nil {
		w.readSignals()
		w.entry.Pod.Withdrawn(w.entry.Assignment.Orders, life.Present())
	}
	again = w.live()
	if w.entry.Pod.End != nil && w.acting != nil && (w.acting.Verb == pod.Prepare || w.acting.Verb == pod.Create) {
		w.acting.cancel() // it may be in a long pull, or a long queue
	}
	return again
}

// step journals and reports what has changed, and starts the next action. It gives the time at which there is more to do.
func (w *Worker) step(ctx context.Context) (again time.Time) {
	p, now := &w.entry.Pod, time.Now()
	w.syncWatches(ctx)
	var err error
	var action pod.Action
	if w.acting == nil {
		offered := 0
		if w.orders.revision != nil {
			offered = w.orders.revision.Revision
		}
		action, again = p.Next(now, offered)
	}
	if action.Verb == pod.Prepare {
		p.Spec, p.Revision = new(w.orders.revision.Pod), w.orders.revision.Revision // a pointer into the revision would keep its secrets
		if w.entry.Slot == 0 {
			w.entry.Slot, err = w.machine.slots.take()
		}
	}
	p.Begin(action, now)
	err = errors.Join(err, w.syncRoutes())
	// The journal comes first, the pod's files next, and only then is anyone told.
	unshown := w.note()
	if unshown == nil {
		unshown = w.syncContract()
	}
	if w.afterStep != nil {
		w.afterStep(unshown)
		w.afterStep = nil
	}
	err = errors.Join(err, unshown)
	switch {
	case err == nil && action.Verb != pod.Rest, p.End != nil && action.Verb != pod.Rest: // stopping frees what may be short
		w.launch(ctx, action)
	case action.Verb != pod.Rest:
		p.Failed(action, err.Error(), now)
		again = now
	case err != nil:
		slog.Warn("trying again", "pod", p.ID, "error", err)
		again = now.Add(time.Second)
	}
	w.report(unshown == nil)
	return again
}

func (w *Worker) site() *site {
	copied := &site{w.machine, w.entry}
	copied.Pod = copied.Pod.Clone()
	return copied
}

// note journals the entry, if it has changed.
func (w *Worker) note() error {
	w.entry.Pod.Tell(w.entry.Node.Name, time.Now())
	w.checkEvents()
	last, write := w.view.Load().Entry, w.machine.Journal.Note
	sameLife := reflect.DeepEqual(&last.Pod.Life, &w.entry.Pod.Life)
	last.Pod.Life = w.entry.Pod.Life
	if !w.unnoted && reflect.DeepEqual(&last, &w.entry) {
		if sameLife {
			return nil
		}
		write = w.lives.Note
	}
	w.entry.Serial++
	w.view.Store(w.site())
	err := write(&w.entry)
	w.unnoted = err != nil
	return err
}

// report holds an answer to a claim back until the pod's files show it.
func (w *Worker) report(shown bool) {
	status := w.Status()
	if !shown {
		status.Life.Answered, status.Life.Taken = w.reported.Life.Answered, w.reported.Life.Taken
	}
	if w.progress != "" && w.entry.Pod.End == nil && !status.Stuck {
		status.Reason = w.progress
	}
	if !reflect.DeepEqual(status, w.reported) {
		w.reported = status
		w.machine.Report(status)
	}
}

// post has the loop run an event, unless the context has ended by then.
func (w *Worker) post(ctx context.Context, event func()) {
	select {
	case w.events <- func() {
		if ctx.Err() == nil {
			event()
		}
	}:
	case <-ctx.Done():
	}
}

func (w *Worker) forget() {
	if err := errors.Join(fsutil.Remove(w.site().logDir()), w.machine.Journal.Forget(w.entry.Pod.ID)); err != nil {
		slog.Warn("cannot forget a pod", "pod", w.entry.Pod.ID, "error", err)
	}
}
