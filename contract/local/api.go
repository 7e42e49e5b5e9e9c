package local

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/contract/lifecycle"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

var errEnded = api.Errorf(api.Conflict, "the program has ended")

// serveAPI serves the API's routes Allocate and StopUnit for the one unit, whatever names they are given.
func (r *runner) serveAPI() (stop func(), _ error) {
	listener, err := net.Listen("unix", Socket(string(r.folder)))
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	handle(mux, api.Allocate, func(ctx context.Context, request api.NewAllocation) (api.Allocation, error) {
		published, err := r.call(ctx, func() error { return r.allocate(request) })
		if err != nil {
			return api.Allocation{}, err
		}
		granted := api.Allocation{Allocation: *published.Allocation, Unit: describe(published)}
		if len(request.Take) > 0 {
			granted.CallerID = published.Counters.Callers[len(published.Counters.Callers)-1].ID
		}
		return granted, nil
	})
	handle(mux, api.StopUnit, func(ctx context.Context, request api.UnitStop) (api.Unit, error) {
		published, err := r.call(ctx, func() error { r.drain(request.DrainTimeoutSeconds); return nil })
		return describe(published), err
	})
	server := &http.Server{Handler: mux, ReadTimeout: time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	return func() {
		// The answer to a drain may still be on its way when the program has ended.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
		serving.Wait()
	}, nil
}

func handle[In, Out any](mux *http.ServeMux, route api.Route[In, Out], do func(context.Context, In) (Out, error)) {
	answer := func(r *http.Request) (out Out, _ error) {
		body, err := io.ReadAll(io.LimitReader(r.Body, api.MaxBodyBytes+1))
		if err != nil {
			return out, err
		}
		in, err := api.Decode[In](body)
		if err != nil {
			return out, err
		}
		return do(r.Context(), in)
	}
	mux.HandleFunc(route.Method+" "+route.Path, func(w http.ResponseWriter, r *http.Request) {
		out, err := answer(r)
		if err != nil {
			api.Refuse(w, err)
			return
		}
		w.WriteHeader(route.Status)
		_ = json.MarshalWrite(w, out)
	})
}

func describe(published unit.SignalResponse) api.Unit {
	described := api.Unit{
		ID: published.Unit.ID, Key: Name, State: api.UnitReady, Revision: 1, Node: Name, Labels: published.Unit.Labels,
		UserData: published.UserData, Accepting: published.Accepting, Busy: published.Busy,
		Allocation: published.Allocation, DrainDeadline: published.State.Deadline,
	}
	described.Annotations = published.Unit.Annotations
	if published.Counters != nil {
		described.Counters, described.Lists = published.Counters.Counters, published.Counters.Lists
	}
	if published.State.Draining {
		described.State = api.UnitDraining
	}
	return described
}

func (r *runner) allocate(request api.NewAllocation) error {
	_, fault := r.lifecycle.Published.Value().Take(request.Take)
	joining := len(request.Take) > 0 && r.lifecycle.Allocation != nil && r.lifecycle.Allocation.Joinable()
	switch why := r.whyNotAllocatable(joining); {
	case fault != nil && fault.Rule == unit.RuleUndeclared:
		return api.Errorf(api.Invalid, "take: %s; give `zero contract local` a --counter or a --list", fault.Message)
	case why != "":
		return api.Errorf(api.Exhausted, "the program cannot be allocated, since it %s", why)
	case fault != nil:
		return api.Errorf(api.Exhausted, "the program has no room: %s", fault)
	case joining:
		r.join(request)
		return nil
	}
	r.claim(request, false)
	return nil
}

// claim allocates the unit, for a caller or at its own request.
func (r *runner) claim(request api.NewAllocation, self bool) {
	now := lifecycle.ReadClocks()
	allocation := &link.Claim{
		Allocation: unit.Allocation{ID: newID(), AllocatedAt: now.Wall.UTC(), Generation: r.lifecycle.Answered + 1, Self: self},
		TTLSeconds: request.TTLSeconds, Labels: map[string]string{}, UserData: r.UserData, Take: request.Take,
	}
	maps.Copy(allocation.Labels, r.Labels)
	maps.Copy(allocation.Labels, request.Labels)
	if request.UserData != nil {
		allocation.UserData = request.UserData
	}
	r.desired.Claim = allocation
	r.lifecycle.ApplyAssignment(r.desired, "", r.ready(), now)
	r.OnEvent(link.Event{Type: unit.EventAllocated, Time: now.Wall,
		Data: unit.EventData{AllocationID: allocation.ID, Generation: allocation.Generation, Labels: allocation.Labels,
			Take: request.Take}})
}

func (r *runner) join(request api.NewAllocation) {
	now, allocation := lifecycle.ReadClocks(), r.lifecycle.Allocation
	join := link.Joiner{
		Number: r.lifecycle.JoinsAnswered + 1, Generation: allocation.Generation, CallerID: newID(), At: now.Wall.UTC(),
		Take: request.Take, TTLSeconds: request.TTLSeconds, UserData: request.UserData,
	}
	r.desired.Joins = []link.Joiner{join}
	r.lifecycle.ApplyAssignment(r.desired, "", r.ready(), now)
	r.OnEvent(link.Event{Type: unit.EventJoined, Time: now.Wall,
		Data: unit.EventData{AllocationID: allocation.ID, Generation: allocation.Generation, CallerID: join.CallerID, Take: join.Take}})
}

// whyNotAllocatable says why the unit would reject an allocation, or a caller who joins one.
func (r *runner) whyNotAllocatable(joining bool) string {
	switch {
	case r.lifecycle.State.Draining:
		return "is draining"
	case !r.ready():
		return "has not sent the ready signal"
	case !r.lifecycle.AcceptsTraffic():
		return "is not accepting"
	case joining:
	case r.lifecycle.Allocation != nil:
		return "is allocated already"
	case r.lifecycle.Protected():
		return "is busy"
	}
	return ""
}

func (r *runner) drain(seconds *int) {
	r.desired.DrainSeconds = drainSeconds
	if seconds != nil {
		r.desired.DrainSeconds = *seconds
	}
	r.lifecycle.ApplyAssignment(r.desired, unit.ReasonStop, r.ready(), lifecycle.ReadClocks())
}
