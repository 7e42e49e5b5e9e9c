package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// spell is how long a unit stays protected. Some outlast the replacement of a silent node's units.
func spell(random *rand.Rand) time.Duration {
	if random.IntN(3) == 0 {
		return between(random, abandonedAfter, 3*abandonedAfter)
	}
	return between(random, tick, 2*time.Second)
}

func (r *run) allocate(random *rand.Rand) error {
	held, a, err := r.claim(fmt.Sprint("caller-", random.Uint32()))
	defer r.checker.Done(held)
	if err != nil {
		return err
	}
	if err := r.protect(a, spell(random), func() error { return a.shows(held) }); err != nil {
		return err
	}
	r.checker.Done(held)
	return r.signal(a, unit.Release, strconv.Itoa(held.Generation))
}

// claim repeats its key until it has an answer, as a caller must, and finds the process that it was given.
func (r *run) claim(key string) (held api.Allocation, a *actor, err error) {
	for {
		ctx, cancel := r.brief()
		held, err = r.checker.Allocate(ctx, arena, key, 5)
		cancel()
		if r.judge(err) == nil {
			break
		}
		if !r.sleep(3 * tick) {
			return held, nil, err
		}
	}
	if err := r.census.take(); err != nil {
		return held, nil, err
	}
	if held.Ended != "" {
		return held, nil, fmt.Errorf("the allocation of %s had ended by %s", held.Unit.Key, held.Ended)
	}
	a = r.census.latest(held.Unit.Pod)
	if a == nil {
		return held, nil, fmt.Errorf("the pod of %s went before it was seen", held.Unit.Key)
	}
	r.history.note("%s holds %v, as %s", key, a, held.ID)
	return held, a, nil
}

// shows checks the file that tells a pod of its allocation.
func (a *actor) shows(held api.Allocation) error {
	var shown *unit.Allocation
	switch err := a.readJSON("allocation.json", &shown); {
	case err != nil: // it is dying
	case shown == nil:
		return lab.NothingLost.Broken("%v no longer shows the allocation %s", a, held.ID)
	case shown.ID != held.ID:
		return lab.OneAllocation.Broken("%v shows the allocation %s, and a caller holds %s", a, shown.ID, held.ID)
	}
	return nil
}

// protect watches over an actor that Zero has promised not to stop.
func (r *run) protect(a *actor, spell time.Duration, check func() error) error {
	for end := time.Now().Add(spell); ; {
		err := check()
		if !a.alive() {
			err = noEarlyStop.Broken("%v has ended", a)
		}
		if r.census.doomed(a) || err != nil && r.census.lostLayer(a) {
			return fmt.Errorf("a fault has taken %v", a)
		}
		if err != nil || time.Now().After(end) || !r.sleep(tick) {
			return err
		}
	}
}

// signal repeats a signal until the node has answered or the pod is gone.
func (r *run) signal(a *actor, signal unit.Signal, body string) (err error) {
	r.history.note("%v says %s", a, signal)
	for a.alive() {
		ctx, cancel := r.brief()
		_, err = a.Socket(ctx, http.MethodPost, "/signals/"+string(signal), body)
		cancel()
		if err == nil || api.Is(err, api.Conflict) || !r.sleep(3*tick) {
			break
		}
	}
	return err
}

// beBusy has a unit protect itself, which control may not hear of for as long as its node is cut off.
func (r *run) beBusy(random *rand.Rand) error {
	a, err := pick(random, r.census.living(web))
	if err != nil {
		return err
	}
	if _, taken := r.busy.LoadOrStore(a, true); taken {
		return errNothingToDo
	}
	defer r.busy.Delete(a)
	if err := r.signal(a, unit.Busy, ""); err != nil || !a.alive() {
		return errors.Join(err, errNothingToDo)
	}
	if err := r.protect(a, spell(random), func() error { return nil }); err != nil {
		return err
	}
	return r.signal(a, unit.Idle, "")
}
