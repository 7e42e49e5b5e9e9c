package e2e

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// claimStep is one call on a unit: the making of an allocation, or an end of it that keeps or spends its pod.
type claimStep struct {
	unit, pod  string
	generation int
	ends       bool
	spends     bool
}

// oneHolder is a unit as callers may see it: one holder at a time, rising generations, and no pod used after it is spent.
var oneHolder = porcupine.Model{
	Partition: func(history []porcupine.Operation) (units [][]porcupine.Operation) {
		byUnit := map[string][]porcupine.Operation{}
		for _, operation := range history {
			id := operation.Input.(claimStep).unit
			byUnit[id] = append(byUnit[id], operation)
		}
		for _, operations := range byUnit {
			units = append(units, operations)
		}
		return units
	},
	Init: func() any { return claimStep{ends: true} },
	Step: func(state, input, _ any) (bool, any) {
		last, next := state.(claimStep), input.(claimStep)
		if next.ends {
			return !last.ends && next.generation == last.generation, next
		}
		return last.ends && next.generation > last.generation && (!last.spends || next.pod != last.pod), next
	},
}

type history struct {
	sync.Mutex
	start      time.Time
	operations []porcupine.Operation
}

func (h *history) record(caller int, call func() (claimStep, error)) error {
	began := time.Since(h.start)
	step, err := call()
	h.Lock()
	defer h.Unlock()
	h.operations = append(h.operations,
		porcupine.Operation{ClientId: caller, Input: step, Call: int64(began), Return: int64(time.Since(h.start))})
	return err
}

// useAllocation allocates a unit, checks that its pod knows of this caller alone and lives until the caller is done, and ends the
// allocation somehow.
func useAllocation(ctx context.Context, z *lab.Zero, h *history, caller int, name string, random *rand.Rand) (revision int, _ error) {
	var held api.Allocation
	var step claimStep
	request, target := api.NewAllocation{UserData: jsontext.Value(strconv.Quote(name)), WaitSeconds: 80},
		lab.At("arena").WithHeader(api.IdempotencyHeader, name)
	if err := h.record(caller, func() (_ claimStep, err error) {
		held, err = client.Call(ctx, z.Client, api.Allocate, target, request)
		step = claimStep{unit: held.Unit.ID, pod: held.Unit.Pod, generation: held.Generation}
		return step, err
	}); err != nil {
		return 0, err
	}
	for _, pause := range []int{0, random.IntN(20)} {
		time.Sleep(time.Duration(pause) * time.Millisecond)
		shown, err := z.Socket(ctx, held.Unit, http.MethodGet, "/state", "")
		if err != nil || shown.Allocation == nil || shown.Allocation.ID != held.ID || string(shown.UserData) != string(request.UserData) ||
			!shown.Ready {
			return 0, fmt.Errorf("%s holds %+v, and its pod shows %+v: %v", name, held, shown, err)
		}
	}
	if again, err := client.Call(ctx, z.Client, api.Allocate, target, request); err != nil || again.ID != held.ID {
		return 0, fmt.Errorf("%s holds %s, and its key gives %+v: %v", name, held.ID, again, err)
	}
	way := random.IntN(80)
	step.ends, step.spends = true, way < 3
	return held.Unit.Revision, h.record(caller, func() (_ claimStep, err error) {
		switch way {
		case 0:
			_, _, _ = z.Act(ctx, held.Unit, http.MethodPost, "/crash", "") // it dies before it answers
		case 1:
			_, _ = z.Socket(ctx, held.Unit, http.MethodPost, "/signals/shutdown", "")
		case 2:
			_, err = client.Call(ctx, z.Client, api.ReleaseUnit, lab.At("arena", held.Unit.Key),
				api.UnitRelease{Generation: held.Generation})
		default:
			if _, refusal := z.Socket(ctx, held.Unit, http.MethodPost, "/signals/release", strconv.Itoa(held.Generation)); api.Is(refusal,
				api.Conflict) {
				err = refusal // any other error is a draining pod that stops before it has passed the answer on
			}
		}
		return step, err
	})
}

func TestSixtyFourCallersNeverShareAUnit(t *testing.T) {
	z := startActors(t)
	const settings, callers, least = `"pool": {"ready": 8, "max": 8}, "rollout": {"max_surge": 2}`, 64, 640
	serve(z, "arena", actors("arena", `"ready"`, 1, settings))
	h := &history{start: time.Now()}
	var made, ofNew atomic.Int64
	group, ctx := errgroup.WithContext(t.Context())
	for caller := range callers {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(1, uint64(caller)))
			for round := 0; made.Load() < least || ofNew.Load() < least/4; round++ {
				revision, err := useAllocation(ctx, z, h, caller, fmt.Sprintf("caller-%d-%d", caller, round), random)
				if err != nil {
					return err
				}
				made.Add(1)
				if revision == 2 {
					ofNew.Add(1)
				}
			}
			return nil
		})
	}
	for made.Load() < least/4 && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	z.Apply(actors("arena", `"ready"`, 2, settings))
	if err := group.Wait(); err != nil {
		z.Fatalf("%v\n%s", err, z.Describe("arena"))
	}
	equal(t, "the history", porcupine.CheckOperationsTimeout(oneHolder, h.operations, time.Minute), porcupine.Ok)
	shared := h.operations[slices.IndexFunc(h.operations, func(o porcupine.Operation) bool { return !o.Input.(claimStep).ends })]
	equal(t, "the history with one unit given twice", porcupine.CheckOperations(oneHolder, append(h.operations, shared)), false)

	z.WaitWorkload("arena", "to settle", func(w api.Workload) bool {
		return w.Status.State == api.WorkloadReady && w.Status.Units == 8 && w.Status.Allocated == 0
	})
	eventSummary(t, z, "arena", "")
	ends := map[string]int{}
	for _, event := range z.Events("arena") {
		if event.Type == unit.EventReleased {
			ends[event.Data.Reason]++
		}
	}
	if ends["stop"] > 0 || int64(ends["release"]+ends["crash"]+ends["shutdown"]+ends["api"]) != made.Load() ||
		min(ends["crash"], ends["shutdown"], ends["api"]) == 0 {
		t.Errorf("%d allocations ended so: %v", made.Load(), ends)
	}
}

// follow reads a stream for a few events, and passes each on.
func follow(ctx context.Context, z *lab.Zero, after, most int, see func(unit.Event)) {
	target := lab.At("arena").With("after", "0").WithHeader("Accept", "text/event-stream").WithHeader("Last-Event-ID", strconv.Itoa(after))
	body, err := z.Client.Open(ctx, api.ListEvents.Endpoint, target, nil)
	if err != nil {
		time.Sleep(10 * time.Millisecond)
		return
	}
	defer body.Close()
	for lines := bufio.NewScanner(body); most > 0 && lines.Scan(); {
		var event unit.Event
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && json.Unmarshal([]byte(data), &event) == nil {
			see(event)
			most--
		}
	}
}

func TestAReaderSeesEverySequenceOnceThroughKills(t *testing.T) {
	z := startActors(t)
	serve(z, "arena", actors("arena", `"release"`, 1, `"pool": {"ready": 3, "max": 3}`))
	var mutex sync.Mutex
	var seen []unit.Event
	granted := map[string]bool{}
	count := func() (events, grants int) {
		mutex.Lock()
		defer mutex.Unlock()
		return len(seen), len(granted)
	}
	reading, stopReading := context.WithCancel(t.Context())
	var reader, callers sync.WaitGroup
	defer reader.Wait()
	defer stopReading()
	reader.Go(func() {
		for reading.Err() == nil {
			after, _ := count()
			follow(reading, z, after, 7, func(event unit.Event) {
				mutex.Lock()
				defer mutex.Unlock()
				seen = append(seen, event)
			})
		}
	})
	var enough atomic.Bool
	for caller := range 4 {
		callers.Go(func() {
			// A caller repeats its key until it has an answer, even when there has been enough.
			for round, unanswered := 0, false; (!enough.Load() || unanswered) && reading.Err() == nil; time.Sleep(5 * time.Millisecond) {
				target := lab.At("arena").WithHeader(api.IdempotencyHeader, fmt.Sprint(caller, "-", round))
				held, err := client.Call(reading, z.Client, api.Allocate, target, api.NewAllocation{WaitSeconds: 60})
				unanswered = err != nil
				if !unanswered {
					mutex.Lock()
					granted[held.ID] = true
					mutex.Unlock()
					round++
				}
			}
		})
	}
	progress := func() {
		_, before := count()
		z.Eventually(func() error {
			if _, grants := count(); grants < before+30 {
				return fmt.Errorf("only %d allocations were made\n%s", grants, z.Describe("arena"))
			}
			return nil
		})
	}
	for _, part := range []lab.Part{lab.Control, lab.Agent, lab.Control, lab.Agent} {
		progress()
		z.Kill(part)
	}
	progress()
	enough.Store(true)
	callers.Wait()
	z.WaitWorkload("arena", "to settle", func(w api.Workload) bool {
		return w.Status.State == api.WorkloadReady && w.Status.Allocated == 0
	})
	stored := z.Events("arena")
	z.Eventually(func() error {
		if events, _ := count(); events < len(stored) {
			return fmt.Errorf("the reader has %d of %d events", events, len(stored))
		}
		return nil
	})
	stopReading()
	reader.Wait()
	ends := map[string]string{}
	for i, event := range stored {
		if seen[i].Sequence != i+1 || seen[i].ID != event.ID || seen[i].Type != event.Type {
			t.Fatalf("event %d was read as %+v, and is stored as %+v", i+1, seen[i], event)
		}
		if event.Type == unit.EventReleased {
			ends[event.Data.AllocationID] += event.Data.Reason
		}
	}
	for id, reason := range ends {
		if given := reason == "release"; given != granted[id] || !given && reason != "refused" && reason != "unanswered" {
			t.Errorf("the allocation %s ended by %q, and a caller had it: %t", id, reason, granted[id])
		}
	}
	for id := range granted {
		if ends[id] == "" {
			t.Errorf("the log lacks the end of the allocation %s", id)
		}
	}
}
