package local

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/contract/life"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

var errEnded = api.Errorf(api.Conflict, "the program has ended")

// serveSteering serves the API's routes Allocate and StopUnit for the one unit, whatever names they are given.
func (r *runner) serveSteering() (stop func(), _ error) {
	listener, err := net.Listen("unix", Socket(string(r.folder)))
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	handle(mux, api.Allocate, func(ctx context.Context, request api.NewAllocation) (api.Allocation, error) {
		shown, err := r.call(ctx, func() error { return r.allocate(request) })
		if err != nil {
			return api.Allocation{}, err
		}
		return api.Allocation{Allocation: *shown.Allocation, Unit: describe(shown)}, nil
	})
	handle(mux, api.StopUnit, func(ctx context.Context, request api.UnitStop) (api.Unit, error) {
		shown, err := r.call(ctx, func() error { r.drain(request.DrainTimeoutSeconds); return nil })
		return describe(shown), err
	})
	server := &http.Server{Handler: mux, ReadTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return func() {
		// The answer to a drain may still be on its way when the program has ended.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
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

func describe(shown unit.SignalResponse) api.Unit {
	described := api.Unit{
		ID: shown.Unit.ID, Key: Name, State: api.UnitReady, Revision: 1, Node: Name, Labels: shown.Unit.Labels, UserData: shown.UserData,
		Accepting: shown.Accepting, Busy: shown.Busy, Allocation: shown.Allocation, DrainDeadline: shown.State.Deadline,
	}
	if shown.State.Draining {
		described.State = api.UnitDraining
	}
	return described
}

func (r *runner) allocate(request api.NewAllocation) error {
	if why := r.hindrance(); why != "" {
		return api.Errorf(api.Exhausted, "the program cannot be allocated, since it %s", why)
	}
	now := life.Present()
	claim := &link.Claim{
		Allocation: unit.Allocation{ID: newID(), AllocatedAt: now.Wall.UTC(), Generation: r.life.Answered + 1},
		TTLSeconds: request.TTLSeconds, Labels: map[string]string{}, UserData: r.UserData,
	}
	maps.Copy(claim.Labels, r.Labels)
	maps.Copy(claim.Labels, request.Labels)
	if request.UserData != nil {
		claim.UserData = request.UserData
	}
	r.orders.Claim = claim
	r.life.Obey(r.orders, "", r.ready(), now)
	r.Tell(link.Event{Type: unit.EventAllocated, Time: now.Wall,
		Data: unit.EventData{AllocationID: claim.ID, Generation: claim.Generation, Labels: claim.Labels}})
	return nil
}

// hindrance puts in words why the unit would refuse a claim.
func (r *runner) hindrance() string {
	switch {
	case r.life.State.Draining:
		return "is draining"
	case !r.ready():
		return "has not sent the ready signal"
	case !r.life.Open():
		return "is not accepting"
	case r.life.Claim != nil:
		return "is allocated already"
	case r.life.Protected():
		return "is busy"
	}
	return ""
}

func (r *runner) drain(seconds *int) {
	r.orders.DrainSeconds = drainSeconds
	if seconds != nil {
		r.orders.DrainSeconds = *seconds
	}
	r.life.Obey(r.orders, unit.ReasonStop, r.ready(), life.Present())
}
