// Package sdk is the unit contract for Go programs. A Unit is a process's own end of it: signals and
// state. A Workload steers units through the API, as a matchmaker does. Both ignore fields that they do not know.
//
//	u, err := sdk.Open()
//	…
//	u.Ready(ctx)
//	state, err := u.AwaitAllocation(ctx)
//	serve(state.UserData)
//	u.Release(ctx, state.Allocation.Generation)
//
// A rejected call returns an *api.Error, whose code api.Is tests.
package sdk

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/unit"
)

// State is all that the contract says of a unit.
type State = unit.SignalResponse

// ErrNoContract means that the process does not run under the contract.
var ErrNoContract = errors.New(`ZAROZ_DIR is not set: give the workload a "policy", or run this with zero contract local`)

// Unit is the unit that this process runs in. It is safe for concurrent use.
// While the node's agent is away, its calls try again until their context ends.
type Unit struct {
	dir    string
	socket caller
	// changing is held during a change of counters.
	changing chan struct{}
}

// Open finds the contract by ZAROZ_DIR.
func Open() (*Unit, error) {
	dir := os.Getenv("ZAROZ_DIR")
	if dir == "" {
		return nil, ErrNoContract
	}
	u := OpenWith(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, "signal.sock"))
	})
	u.dir = dir
	var contract unit.Contract
	if err := u.read("contract.json", &contract); err != nil {
		return nil, err
	}
	if contract.Version != unit.Version {
		return nil, fmt.Errorf("the pod has version %d of the contract; set policy.contract_version to %d, which this SDK speaks",
			contract.Version, unit.Version)
	}
	return u, nil
}

// OpenWith is Open for a program that reaches a unit's signal.sock in a way of its own.
func OpenWith(dial func(context.Context) (net.Conn, error)) *Unit {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }}
	return &Unit{socket: caller{base: "http://zaroz", http: &http.Client{Transport: transport}}, changing: make(chan struct{}, 1)}
}

func (u *Unit) read(name string, into any) error {
	text, err := os.ReadFile(filepath.Join(u.dir, name))
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

func (u *Unit) signal(ctx context.Context, signal unit.Signal, argument any) (State, error) {
	return sendWithRetries[State](ctx, u.socket, request{method: http.MethodPost, path: "/signals/" + string(signal), body: argument})
}

// Ready says that start-up is done.
func (u *Unit) Ready(ctx context.Context) (State, error) {
	return u.signal(ctx, unit.Ready, nil)
}

// Accepting takes the unit out of load balancing and allocation, or puts it back.
func (u *Unit) Accepting(ctx context.Context, accepting bool) (State, error) {
	return u.signal(ctx, unit.Accepting, map[string]bool{"accepting": accepting})
}

// Busy protects the unit from a stop. Call it before taking work, and take none after an api.Conflict.
func (u *Unit) Busy(ctx context.Context) (State, error) {
	return u.signal(ctx, unit.Busy, nil)
}

// Idle says that no work is in hand. It does not end an allocation.
func (u *Unit) Idle(ctx context.Context) (State, error) {
	return u.signal(ctx, unit.Idle, nil)
}

// Release ends an allocation and any Busy, and returns the unit to its pool. An api.Conflict means that the allocation is over already.
func (u *Unit) Release(ctx context.Context, generation int) (State, error) {
	return u.signal(ctx, unit.Release, map[string]int{"generation": generation})
}

// Shutdown ends the pod. The stop signal may come before the answer.
func (u *Unit) Shutdown(ctx context.Context) (State, error) {
	return u.signal(ctx, unit.Shutdown, nil)
}

// State reads the unit's state.
func (u *Unit) State(ctx context.Context) (State, error) {
	return u.Await(ctx, func(State) bool { return true })
}

// Await waits, without polling, until the unit's state meets a condition. It may skip states that do not last.
func (u *Unit) Await(ctx context.Context, met func(State) bool) (state State, err error) {
	for path := "/state"; ; path = fmt.Sprint("/state?after=", state.Version) {
		state, err = sendWithRetries[State](ctx, u.socket, request{method: http.MethodGet, path: path})
		if err != nil || met(state) {
			return state, err
		}
	}
}

// AwaitAllocation waits until a caller holds the unit.
func (u *Unit) AwaitAllocation(ctx context.Context) (State, error) {
	return u.Await(ctx, func(s State) bool { return s.Allocation != nil })
}

// AwaitDrain waits until the unit is on its way out.
func (u *Unit) AwaitDrain(ctx context.Context) (State, error) {
	return u.Await(ctx, func(s State) bool { return s.State.Draining })
}
