package reconcile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// seats is a world of servers with ten seats each.
type seats struct {
	*world
	lastID int64
}

func newSeats(t *testing.T, wanted spec.Pool, placement spec.Placement) *seats {
	s, top := &seats{world: newWorld(t)}, pool(0, 1, 1, 0)
	top.Settings.Pool, top.Settings.Placement = &wanted, placement
	top.Pod.Policy = &spec.Policy{Counters: map[string]spec.Counter{"players": {Capacity: 10}}}
	s.apply(top, "1")
	s.settle()
	return s
}

func (s *seats) setCount(pod *truePod, count int) {
	counters := map[string]unit.Counter{"players": {Count: count, Capacity: 10}}
	pod.Lifecycle.Published = &unit.Published{Counts: unit.Counts{Counters: counters}}
}

// settle starts every pod and has it answer its callers, until that brings no more pods.
func (s *seats) settle() {
	for range 4 {
		for _, pod := range s.live() {
			if pod.Lifecycle.Published == nil {
				s.setCount(pod, 0)
			}
		}
		s.round()
		for _, u := range s.units() {
			s.answer(u)
		}
	}
}

// answer has a unit's pod accept each new caller that it has room for.
func (s *seats) answer(u *state.Unit) {
	if u.Allocation == nil {
		return
	}
	pod := s.truth[u.Pod.ID]
	life := &pod.Lifecycle
	admit := func(take unit.Take) bool {
		counts, fault := life.Published.Take(take)
		life.Published = &unit.Published{Counts: counts}
		return fault == nil
	}
	if life.Answered < u.Generation && admit(u.Allocation.Take) {
		life.Taken = u.Generation
	}
	life.Answered = u.Generation
	for _, join := range u.Allocation.Joins {
		if join.Number > life.JoinsAnswered && !admit(join.Take) {
			life.JoinsRefused = append(life.JoinsRefused, join.Number)
		}
		life.JoinsAnswered = max(life.JoinsAnswered, join.Number)
	}
	s.report(pod)
}

func (s *seats) ask(r state.AllocationRequest, players int) int64 {
	s.lastID++
	r.ID = s.lastID
	if players > 0 {
		r.Take = unit.Take{"players": {Count: players}}
	}
	s.do(func(tx *state.Tx, web *state.Workload) error { return allocate.Enqueue(tx, web, r) })
	return r.ID
}

// take gives the key of the unit that a caller gets, or the code of its refusal.
func (s *seats) take(players int, selectors ...api.Selector) string {
	id := s.ask(state.AllocationRequest{NewAllocation: api.NewAllocation{Selectors: selectors}}, players)
	s.settle()
	return s.outcome(id)
}

func (s *seats) outcome(id int64) string {
	if err := s.answers[id].Err; err != nil {
		return string(api.AsError(err).Code)
	}
	return s.answers[id].Receipt.UnitKey
}

func (s *seats) podOf(key string) *truePod { return s.truth[s.unit(key).Pod.ID] }

func TestATakeGoesToTheFullestUnitWithRoomByItsFirstSelectorThatMatches(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 4, Max: 4}, "")
	whole, four, seven := s.take(0), s.take(4), s.take(7)
	s.require(whole != four && four != seven, "they share a unit: %s, %s and %s", whole, four, seven)
	s.require(s.take(1) == seven && s.take(3) == four, "a take did not go to the fullest unit with room")
	atMostSeven := api.Selector{Counters: map[string]api.Bounds{"players": {MinCount: 1, MaxCount: new(7)}}}
	s.require(s.take(1, api.Selector{Zone: "none"}, atMostSeven, api.Selector{}) == four, "the selectors were not tried in order")
	s.require(s.take(3, api.Selector{Allocated: new(true)}) == "exhausted", "a caller who only joins got a free unit")
	last := s.take(1, api.Selector{Allocated: new(false)})
	s.require(s.unit(last).ExpectedCounts().Room("players") == 9 && s.take(10) == "exhausted", "the last unit is %s", last)
}

func TestRoomThatIsClaimedButThenRefusedGoesToTheNextCaller(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 1, Max: 1}, "")
	key := s.take(7)
	s.setCount(s.podOf(key), 8) // control has not heard of this
	three, two := s.ask(state.AllocationRequest{Key: "three"}, 3), s.ask(state.AllocationRequest{}, 2)
	s.require(s.outcome(three)+s.outcome(two) == "", "a caller was answered before the node was: %s", s.outcome(two))
	s.settle()
	s.require(s.outcome(three) == "exhausted" && s.outcome(two) == key, "they got %s and %s", s.outcome(three), s.outcome(two))

	s.setCount(s.podOf(key), 1)
	s.restartControl()
	s.settle()
	again := s.ask(state.AllocationRequest{Key: "three"}, 3)
	s.settle()
	s.require(s.outcome(again) == key && s.podOf(key).Lifecycle.Published.Room("players") == 6, "the key of a cancelled join gives %+v",
		s.answers[again])
}

func TestAJoinCountsOnceThroughRestartsOfControl(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 1, Max: 1}, "")
	key := s.take(1)
	s.ask(state.AllocationRequest{Key: "k"}, 2)
	s.restartControl()
	first := s.ask(state.AllocationRequest{Key: "k"}, 2)
	s.require(s.outcome(first) == "", "it was answered before its node had it")
	s.settle()
	s.take(1)
	s.restartControl()
	s.settle()
	second := s.ask(state.AllocationRequest{Key: "k"}, 2)
	s.require(s.outcome(first) == key && s.answers[first].Receipt == s.answers[second].Receipt &&
		s.podOf(key).Lifecycle.Published.Room("players") == 6, "got %+v and %+v", s.answers[first], s.answers[second])
}

func TestAnUnansweredJoinGoesElsewhereAndCostsNoPod(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 2, Max: 2}, "")
	silent, other := s.take(8), s.take(5)
	id := s.ask(state.AllocationRequest{}, 1)
	s.pass(allocate.AnswerTimeout)
	s.answer(s.unit(other))
	s.require(s.outcome(id) == other && s.podOf(silent).stop == "", "it got %s, and the pod is %+v", s.outcome(id), s.podOf(silent))
	id = s.ask(state.AllocationRequest{}, 5)
	s.require(s.outcome(id) == "unavailable", "while a node is silent, a caller gets %s", s.outcome(id))
	s.settle()
	s.require(s.take(2) == silent, "the unit is not joined once its node has answered")
}

func TestAPoolKeepsItsShareItsRoomAndItsLeast(t *testing.T) {
	for want, wanted := range map[string]spec.Pool{
		"1 3 5 8": {Ready: 1, ReadyPercent: 150},
		"3 3 3 4": {Ready: 1, Min: 3},
		"2 3 3 4": {Room: &spec.Room{Name: "players", Free: 15}},
		"1 2 3 5": {Room: &spec.Room{Name: "players", Free: 1, Percent: 150}},
	} {
		wanted.Max = 9
		s := newSeats(t, wanted, "")
		got := fmt.Sprint(len(s.live()))
		for range 3 {
			s.take(6)
			got += fmt.Sprint(" ", len(s.live()))
		}
		s.restartControl()
		s.require(got == want && fmt.Sprint(len(s.units())) == got[6:], "%+v has %s units, and %d after a restart", wanted, got,
			len(s.units()))
	}
}

func TestWaitingCallersGetAsManyUnitsAsHoldThem(t *testing.T) {
	s := newSeats(t, spec.Pool{Max: 5}, "")
	s.ask(state.AllocationRequest{Wait: true}, 11)
	s.require(len(s.live()) == 0, "a caller whom no unit could hold has started one")
	for range 10 {
		s.ask(state.AllocationRequest{Wait: true}, 3)
	}
	s.require(len(s.live()) == 4, "ten parties of three have started %d units", len(s.live()))
	s.settle()
	s.require(len(s.answers) == 10 && len(s.live()) == 4, "%d are served, by %d units", len(s.answers), len(s.live()))
	for range 10 {
		s.ask(state.AllocationRequest{Wait: true}, 10)
	}
	s.require(len(s.live()) == 5, "the pool has %d units", len(s.live()))
}

func TestPackedFillsNodesAndEmptiesTheEmptiestFirst(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 40, Max: 40}, spec.Packed)
	layout := func() string {
		return fmt.Sprint(s.node("a").Reserved.Pods, s.node("b").Reserved.Pods, s.node("c").Reserved.Pods)
	}
	s.require(layout() == "30 10 0", "the nodes have %s", layout())
	// The oldest and longest free units are now those of the emptier node.
	top := pool(40, 40, 1, 0)
	top.Settings.Placement, top.Pod.Policy = spec.Packed, s.workload().Current().Pod.Policy
	for _, u := range s.View().UnitsOn("a") {
		s.stopUnit(u, nil)
	}
	s.settle()
	s.require(layout() == "10 30 0" || layout() == "30 10 0" || layout() == "0 30 10", "after a refill they have %s", layout())
	fullest := s.unit(s.take(1)).Node
	s.require(fullest.Reserved.Pods == 30, "a unit of a node with %d pods was allocated", fullest.Reserved.Pods)
	top.Settings.Pool.Ready = 24
	s.apply(top, "1")
	s.pass(5 * time.Second)
	s.settle()
	s.require(s.node(fullest.Name).Reserved.Pods == 25 && len(s.live()) == 25, "after a scale-down they have %s", layout())
}

// A request gets its ID before it reaches the engine, so a later one can be served first.
func TestARefusalAlsoWaitsForATakeWithALaterID(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 1, Max: 1}, "")
	key := s.take(7)
	s.setCount(s.podOf(key), 8) // control has not heard of this
	s.lastID = 20
	three := s.ask(state.AllocationRequest{}, 3)
	s.lastID = 10
	two := s.ask(state.AllocationRequest{}, 2)
	s.settle()
	s.require(s.outcome(three) == "exhausted" && s.outcome(two) == key, "they got %s and %s", s.outcome(three), s.outcome(two))
}

func TestAFreeUnitThatIsFullDoesNotKeepAPoolFromGrowing(t *testing.T) {
	for _, wanted := range []spec.Pool{{Ready: 1, Max: 3}, {Room: &spec.Room{Name: "players", Free: 10}, Max: 3}} {
		s := newSeats(t, wanted, "")
		s.setCount(s.live()[0], 10)
		s.report(s.live()[0])
		s.settle()
		s.require(wanted.Room == nil || len(s.live()) == 2, "%d units keep the room", len(s.live()))
		id := s.ask(state.AllocationRequest{Wait: true}, 1)
		s.settle()
		s.require(s.answers[id].Unit != nil, "with %+v, the caller got %+v", wanted, s.answers[id])
	}
}

// A pass costs as much as the whole workload.
func TestAJoinBringsNoPassEvenIfItsCallerWouldWait(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 1, Max: 1}, "")
	key := s.take(1)
	s.passes = 0
	id := s.ask(state.AllocationRequest{Key: "k", Wait: true}, 1)
	s.answer(s.unit(key))
	s.require(s.outcome(id) == key && s.passes == 0, "it got %s, after %d passes", s.outcome(id), s.passes)
}

func TestAPoolShrinksThoughItsFreeUnitsArePartlyFull(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 6, Max: 6}, "")
	for _, pod := range s.live() {
		s.setCount(pod, 9)
		s.report(pod)
	}
	top := pool(0, 6, 1, 0)
	top.Settings.Pool.Room, top.Pod.Policy = &spec.Room{Name: "players", Free: 3}, s.workload().Current().Pod.Policy
	s.apply(top, "1")
	s.settle()
	s.require(len(s.live()) == 3, "%d units with one seat each keep room for three", len(s.live()))
}

func TestAWaitingCallerGetsANewUnitIfTheFreeOnesHaveTooLittleRoom(t *testing.T) {
	for _, wanted := range []spec.Pool{{Ready: 2, Max: 20}, {Room: &spec.Room{Name: "players", Free: 1}, Min: 1, Max: 6}} {
		for _, waitsFirst := range []bool{false, true} {
			s := newSeats(t, wanted, "")
			free, id := s.live(), int64(0)
			if waitsFirst { // for a label that the servers publish only once they are nearly full
				late := api.NewAllocation{Selector: api.Selector{Labels: map[string]string{"map": "dust"}}}
				id = s.ask(state.AllocationRequest{Wait: true, NewAllocation: late}, 3)
				s.settle()
				s.require(len(s.live()) == len(free), "a label that no new unit has took the pool to %d units", len(s.live()))
			}
			for _, pod := range free {
				s.setCount(pod, 9)
				s.report(pod)
			}
			if !waitsFirst {
				id = s.ask(state.AllocationRequest{Wait: true}, 3)
			}
			s.pass(time.Second)
			s.settle()
			s.require(len(s.live()) == len(free)+1 && (waitsFirst || s.answers[id].Unit != nil),
				"with %+v there are %d units, and the caller got %+v", wanted, len(s.live()), s.answers[id])
		}
	}
}

func TestAWaitingCallerGetsANewUnitIfTheFreeOneHasOtherLabelsOrDoesNotAccept(t *testing.T) {
	for _, accepts := range []bool{true, false} {
		s, top, duel := &seats{world: newWorld(t)}, pool(1, 5, 1, 0), map[string]string{"mode": "duel"}
		top.Pod.Policy = &spec.Policy{Labels: duel}
		s.apply(top, "1")
		s.round()
		pod := s.live()[0]
		pod.Lifecycle.Published, pod.Lifecycle.NotAccepting = &unit.Published{}, !accepts
		if !accepts {
			pod.Lifecycle.Published.Labels = duel
		}
		s.report(pod)
		s.ask(state.AllocationRequest{Wait: true, NewAllocation: api.NewAllocation{Selector: api.Selector{Labels: duel}}}, 0)
		s.pass(time.Second)
		s.require(len(s.live()) == 2, "if it accepts is %v, there are %d units", accepts, len(s.live()))
	}
}

func TestTheFleetLabelMatchesEachUnitThatServesAgones(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 2, Max: 2}, "")
	fleet := func(name string) api.Selector {
		return api.Selector{Labels: map[string]string{"agones.dev/fleet": name}}
	}
	own := fleet(s.workload().Name)
	s.require(s.take(1, own) == "exhausted", "it matches without policy.agones")

	s, top := &seats{world: newWorld(t)}, pool(2, 2, 1, 0)
	top.Pod.Policy = &spec.Policy{Agones: true, Counters: map[string]spec.Counter{"players": {Capacity: 10}}}
	s.apply(top, "1")
	s.settle()
	s.require(s.take(1, fleet("other")) == "exhausted", "another fleet's name matches")
	first := s.take(1, own)
	id := s.ask(state.AllocationRequest{NewAllocation: api.NewAllocation{Selector: own}}, 1)
	s.settle()
	s.require(first != "exhausted" && s.outcome(id) == first, "the callers got %s and %s", first, s.outcome(id))
}

func TestARefusedTakeIsToldWhy(t *testing.T) {
	s := newSeats(t, spec.Pool{Ready: 2, Max: 9}, "")
	s.stopUnit(s.unit(s.take(1)), nil)
	s.settle()
	for _, pod := range s.live() {
		s.setCount(pod, 9)
		s.report(pod)
	}
	for _, test := range []struct {
		players  int
		selector api.Selector
		want     string
	}{
		{1, api.Selector{Allocated: new(true)}, "no allocated unit has the room, not counting any that is draining"},
		{2, api.Selector{}, "starts another for a caller who waits"},
		{11, api.Selector{}, "a new one would not have it either"},
		{1, api.Selector{Zone: "none"}, "none that matches the selector has the room"},
	} {
		id := s.ask(state.AllocationRequest{NewAllocation: api.NewAllocation{Selector: test.selector}}, test.players)
		got := fmt.Sprint(s.answers[id].Err)
		s.require(strings.Contains(got, test.want) && strings.Contains(got, "selector") == (test.selector.Zone != ""),
			"want %q, got %s", test.want, got)
	}
	s.do(func(tx *state.Tx, web *state.Workload) error {
		values := api.NewAllocation{Take: unit.Take{"players": {Values: []string{"ada"}}}}
		err := allocate.Enqueue(tx, web, state.AllocationRequest{NewAllocation: values})
		s.require(strings.Contains(fmt.Sprintf("%+v", *api.AsError(err)), "is a counter, not a list; send a number"), "got %v", err)
		return nil
	})
}
