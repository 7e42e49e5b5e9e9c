package e2e

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/client"
	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

const seatsEach = 8

// seatStep is one call on a server: a caller's take, a change by the server itself, or its crash.
type seatStep struct {
	add        int
	own, crash bool
	// unanswered is a take that control gave up, which the node may have counted all the same.
	unanswered bool
	// refused is what the server was told of its own change. A step of its own that adds nothing has read the count.
	refused bool
	count   int
}

// neverOverfilled is one server's count, which is -1 after its crash.
var neverOverfilled = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{0} },
	Step: func(state, input, _ any) (possible []any) {
		count, step := state.(int), input.(seatStep)
		next := count + step.add
		fits := next >= 0 && next <= seatsEach
		if step.unanswered {
			possible = append(possible, count)
		}
		switch {
		case step.crash:
			return []any{-1}
		case count < 0:
		case !fits && step.refused:
			return []any{count}
		case fits && !step.refused && (step.add != 0 || step.count == count):
			return append(possible, next)
		}
		return possible
	},
}).ToModel()

// span is some seats, and the time for which they may have been taken, or for which a caller who was refused them had waited.
type span struct {
	seats    int
	from, to int64
}

// seatServer is what the callers know of one pod.
type seatServer struct {
	// calling keeps a crash apart from the server's own changes, whose outcome would then be unknown.
	calling sync.RWMutex
	crashed bool

	// The history's mutex guards the rest.
	operations []porcupine.Operation
	held       []*span
	// It was open to callers from the end of its first take to the start of its last, since neither a drain nor a crash is undone.
	openFrom, openUntil int64
}

// hadRoomThroughout reports whether the server certainly had room for a caller who was refused.
func (s *seatServer) hadRoomThroughout(refusal span) bool {
	if s.openFrom > refusal.from || s.openUntil < refusal.to {
		return false
	}
	for _, latest := range s.held { // the most are taken when one of them begins
		at, taken := max(latest.from, refusal.from), 0
		for _, other := range s.held {
			if other.from <= at && at <= other.to && at <= refusal.to {
				taken += other.seats
			}
		}
		if taken+refusal.seats > seatsEach {
			return false
		}
	}
	return true
}

type seatHistory struct {
	*lab.Zero
	start time.Time

	sync.Mutex
	servers  map[string]*seatServer
	refusals []span
}

func (h *seatHistory) now() int64 { return int64(time.Since(h.start)) }

func (h *seatHistory) record(pod string, step seatStep, began int64, held *span) *seatServer {
	h.Lock()
	defer h.Unlock()
	s, now := h.servers[pod], h.now()
	if s == nil {
		s = &seatServer{openFrom: now}
		h.servers[pod] = s
	}
	s.operations = append(s.operations, porcupine.Operation{Input: step, Call: began, Return: now})
	if held != nil {
		s.held = append(s.held, held)
	}
	if !step.own && !step.crash {
		s.openUntil = max(s.openUntil, began)
	}
	return s
}

// changeCount has a server add to its count. It gives the number of that change, or 0 if there was no room.
func (h *seatHistory) changeCount(ctx context.Context, u api.Unit, add int, held *span) (int, error) {
	began := h.now()
	shown, err := h.Socket(ctx, u, http.MethodPost, "/signals/counters",
		fmt.Sprintf(`{"counters": {"players": {"add": %d}, "changes": {"add": 1}}}`, add))
	if sdk.Rule(err) == unit.RuleRange {
		h.record(u.Pod, seatStep{add: add, own: true, refused: true}, began, nil)
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	h.record(u.Pod, seatStep{add: add, own: true}, began, held)
	// A step of its own, since a take may come between the change and its answer.
	h.record(u.Pod, seatStep{own: true, count: shown.Counters.Counters["players"].Count}, began, nil)
	return shown.Counters.Counters["changes"].Count, nil
}

// leave has the server let a guest in at times, and then count the party out. It gives the number of that change.
func (h *seatHistory) leave(ctx context.Context, s *seatServer, got api.Allocation, party, guest *span, invite bool) (int, error) {
	s.calling.RLock()
	defer s.calling.RUnlock()
	if s.crashed {
		return 0, nil
	}
	leaving := party.seats
	if invite {
		change, err := h.changeCount(ctx, got.Unit, guest.seats, guest)
		if err != nil {
			return 0, err
		}
		leaving += min(change, guest.seats)
	}
	return h.changeCount(ctx, got.Unit, -leaving, nil)
}

// play takes seats and leaves them again. It gives the revision that had them, or 0 if the caller was refused.
func (h *seatHistory) play(ctx context.Context, random *rand.Rand, crash func() bool) (revision int, _ error) {
	party := &span{seats: 1 + random.IntN(3), from: h.now(), to: math.MaxInt64}
	got, err := client.Call(ctx, h.Client, api.Allocate, lab.At("arena"),
		api.NewAllocation{Take: unit.Take{"players": {Count: party.seats}}})
	if api.Is(err, api.Exhausted) {
		h.Lock()
		defer h.Unlock()
		h.refusals = append(h.refusals, span{party.seats, party.from, h.now()})
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	s := h.record(got.Unit.Pod, seatStep{add: party.seats}, party.from, party)
	if crash() {
		s.calling.Lock()
		defer s.calling.Unlock()
		began := h.now()
		_, _, _ = h.Act(ctx, got.Unit, http.MethodPost, "/crash", "") // it dies before it answers
		s.crashed = true
		// The crash counts once the node has seen it.
		err := h.awaitControl(ctx, got.Unit, func(u api.Unit) bool { return u.Allocation == nil })
		h.record(got.Unit.Pod, seatStep{crash: true}, began, nil)
		return got.Unit.Revision, err
	}
	guest := &span{seats: 1, from: h.now(), to: math.MaxInt64}
	change, err := h.leave(ctx, s, got, party, guest, random.IntN(3) == 0)
	if err != nil || change == 0 {
		return got.Unit.Revision, err
	}
	// The seats are free for callers once control has heard of that.
	err = h.awaitControl(ctx, got.Unit, func(u api.Unit) bool { return u.Counters["changes"].Count >= change || u.Counters == nil })
	party.to = h.now()
	guest.to = party.to
	// This is refused while others play, and gets no answer from a pod that it lets stop.
	_, _ = h.Socket(ctx, got.Unit, http.MethodPost, "/signals/release",
		fmt.Sprintf(`{"generation": %d, "if_empty": "players"}`, got.Generation))
	return got.Unit.Revision, err
}

func (h *seatHistory) awaitControl(ctx context.Context, of api.Unit, met func(api.Unit) bool) error {
	for ; ; time.Sleep(5 * time.Millisecond) {
		u, err := client.Get(ctx, h.Client, api.GetUnit, lab.At("arena", of.Key))
		if api.Is(err, api.NotFound) || err == nil && (u.Pod != of.Pod || met(u)) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// addUnanswered adds the takes that a slow machine has had control give up, and counts them.
func (h *seatHistory) addUnanswered() (count int) {
	offers := map[string]unit.Event{}
	for _, event := range h.Events("arena") {
		id := cmp.Or(event.Data.CallerID, event.Data.AllocationID)
		if len(event.Data.Take) > 0 {
			offers[id] = event
		}
		if s := h.servers[event.Pod]; s != nil && event.Data.Reason == "unanswered" && id != "" {
			held := &span{offers[id].Data.Take["players"].Count, int64(offers[id].Time.Sub(h.start)), math.MaxInt64}
			s.held = append(s.held, held)
			s.operations = append(s.operations,
				porcupine.Operation{Input: seatStep{add: held.seats, unanswered: true}, Call: held.from, Return: held.to})
			count++
		}
	}
	return count
}

func TestSixtyFourCallersNeverOverfillAServerAndAreNotRefusedWhileThereIsRoom(t *testing.T) {
	z := startActors(t)
	const settings, callers, least = `"pool": {"ready": 5, "max": 5}, "rollout": {"max_surge": 2}`, 64, 480
	policy := fmt.Sprintf(`"counters": {"players": {"capacity": %d}, "changes": {"capacity": 1000000}}`, seatsEach)
	serve(z, "arena", seated(1, policy, settings))
	h := &seatHistory{Zero: z, start: time.Now(), servers: map[string]*seatServer{}}
	var taken, ofNew atomic.Int64
	crash := func() bool { n := taken.Add(1); return n%(least/4) == least/8 && n < least }
	bounded, cancel := context.WithTimeout(t.Context(), lab.Timeout)
	defer cancel()
	group, ctx := errgroup.WithContext(bounded)
	for caller := range callers {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(2, uint64(caller)))
			for taken.Load() < least || ofNew.Load() < least/4 {
				revision, err := h.play(ctx, random, crash)
				if err != nil {
					return err
				}
				if revision == 2 {
					ofNew.Add(1)
				}
				time.Sleep(time.Duration(random.IntN(80)) * time.Millisecond) // so that the servers are full only at times
			}
			return nil
		})
	}
	for taken.Load() < least/2 && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	z.Apply(seated(2, policy, settings))
	if err := group.Wait(); err != nil {
		z.Fatalf("%v\n%s", err, z.Describe("arena"))
	}

	t.Logf("%d takes went unanswered", h.addUnanswered())
	var busiest *seatServer
	for pod, s := range h.servers {
		equal(t, "the history of "+pod, porcupine.CheckOperationsTimeout(neverOverfilled, s.operations, time.Minute), porcupine.Ok)
		if i := slices.IndexFunc(h.refusals, s.hadRoomThroughout); i >= 0 {
			t.Errorf("a caller was refused while %s had room: %+v", pod, h.refusals[i])
		}
		if busiest == nil || len(s.operations) > len(busiest.operations) {
			busiest = s
		}
	}
	t.Logf("%d takes and %d refusals, on %d pods", taken.Load(), len(h.refusals), len(h.servers))
	equal(t, "whether any caller was refused", len(h.refusals) > 0, true)
	extra := porcupine.Operation{Input: seatStep{add: seatsEach}, Call: 0, Return: 1}
	equal(t, "the history with one party too many", porcupine.CheckOperations(neverOverfilled, append(busiest.operations, extra)), false)
	eventSummary(t, z, "arena", "")
}
