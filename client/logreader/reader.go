// Package logreader reads a workload's logs from all its nodes, and merges them in time order.
package logreader

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// Query says which logs to read. Its fields are as in api.LogQuery.
type Query struct {
	Namespace, Workload, Unit, Container string
	Since                                time.Time
	Tail                                 *int
	Previous, Access                     bool
}

// Output takes the merged logs.
type Output interface {
	// Write takes a chunk that has output, a gap or the cursor api.LogEnd.
	Write(chunk *api.LogChunk) error
	// Flush is called before a wait for more.
	Flush() error
}

// Reader reads each chunk once, however often it is called.
type Reader struct {
	control    *client.Client
	query      Query
	out        Output
	retry      func(ctx context.Context, since time.Time, err error) error
	workloadID string
	sources    map[api.LogSource]*source
	// finished means that no more output is to come, and outcome is how the read that found that out ended.
	finished bool
	outcome  error
}

// New makes a reader. While it follows, retry is called after each failed attempt to reach control or a node, with the time since which
// they have failed. It pauses and returns nil, or returns the error to give up with.
func New(control *client.Client, query Query, out Output, retry func(ctx context.Context, since time.Time, err error) error) *Reader {
	return &Reader{control: control, query: query, out: out, retry: retry, sources: map[api.LogSource]*source{}}
}

// Read writes what has been logged so far.
func (r *Reader) Read(ctx context.Context) error {
	list, err := r.listSources(ctx, "")
	if err != nil {
		return err
	}
	return r.run(ctx, list, nil)
}

// Follow goes on until done reports true of the sources or no more output is to come, and then writes all that was logged until then.
func (r *Reader) Follow(ctx context.Context, done func(api.LogSources) bool) error {
	if r.finished {
		return r.outcome
	}
	list, err := r.listSources(ctx, "")
	if len(r.sources) > 0 && err != nil { // control has answered before, so it is only away
		list, err = r.awaitSources(ctx, "")
	}
	if err != nil {
		return err
	}
	return r.run(ctx, list, done)
}

// longPollTimeout is well past the 30 seconds after which control answers, so only a dead connection reaches it.
const longPollTimeout = 45 * time.Second

func (r *Reader) listSources(ctx context.Context, after string) (api.LogSources, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, longPollTimeout, api.Errorf(api.Unavailable, "control does not answer"))
	defer cancel()
	target := client.At(r.query.Namespace, r.query.Workload).With("unit", r.query.Unit).With("container", r.query.Container)
	if r.query.Access {
		target = target.With("access", "true")
	}
	list, err := client.Get(ctx, r.control, api.ListLogSources, target.With("after", after))
	switch {
	case r.workloadID == "":
		r.workloadID = list.WorkloadID
	case api.Is(err, api.NotFound) || err == nil && list.WorkloadID != r.workloadID: // it has been deleted
		return api.LogSources{Finished: true}, nil
	}
	return list, err
}

func (r *Reader) awaitSources(ctx context.Context, after string) (api.LogSources, error) {
	for failingSince := (time.Time{}); ; {
		list, err := r.listSources(ctx, after)
		if err == nil {
			return list, nil
		}
		failingSince = loop.Earliest(failingSince, time.Now())
		if err := r.retry(ctx, failingSince, err); err != nil {
			return list, err
		}
	}
}

// run reads the sources side by side and merges them. With done it follows, and adds the sources that come.
func (r *Reader) run(ctx context.Context, list api.LogSources, done func(api.LogSources) bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s := &session{Reader: r, merger: newMerger(r.out), follow: done != nil, began: time.Now(), reading: map[*source]bool{}}
	s.following, s.stopFollowing = context.WithCancel(ctx)
	defer s.stopFollowing()
	s.merger.previous = r.query.Previous
	if len(list.Sources) > 1 || len(list.Sources) == 1 && list.Sources[0].Pod != "" {
		s.merger.tail = r.query.Tail
	}
	isOver := func(list api.LogSources) bool { return done == nil || list.Finished || done(list) }
	if isOver(list) {
		s.end(list)
	}
	s.add(ctx, list, true)
	s.tasks.Go(func() {
		defer s.merger.noMoreInputs()
		for !isOver(list) {
			if r.query.Unit == "" { // a large workload changes all the time
				loop.Sleep(ctx, 100*time.Millisecond)
			}
			var err error
			list, err = r.awaitSources(ctx, list.Version)
			if err != nil {
				cancel(err)
				return
			}
			s.add(ctx, list, false)
		}
		s.end(list)
	})
	err := s.merger.run(ctx)
	cancel(err)
	s.tasks.Wait()
	if err == nil {
		err = r.result(list, s.merger.foundRun)
	}
	r.finished, r.outcome = list.Finished, err
	return err
}

// result fails a read that lacks a present pod's logs, or that has found nothing.
func (r *Reader) result(list api.LogSources, foundRun bool) error {
	var failures, serious []error
	found := false
	for _, source := range r.sources {
		found = found || source.found
		if source.err != nil {
			failures = append(failures, source.err)
			if source.current.Load() {
				serious = append(serious, source.err)
			}
		}
	}
	switch {
	case len(serious) > 0:
		return incomplete(serious)
	case found && (foundRun || !r.query.Previous):
		return nil
	case len(failures) > 0:
		return incomplete(failures)
	case !found && list.IfEmpty != nil:
		return list.IfEmpty
	case r.query.Previous:
		return api.Errorf(api.NotFound, "no node has the log of an ended run of %s; leave out previous to see those that go on",
			r.query.Workload)
	}
	return nil
}

func incomplete(failures []error) error {
	first := api.AsError(slices.MinFunc(failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) }))
	return api.Errorf(first.Code, "the logs are not complete: %s", first.Message)
}
