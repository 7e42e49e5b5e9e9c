package faults

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/control/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// work is a step that is taken again and again. It has made progress if it returns nil.
// No step asks for more while the last is outstanding, so that a slow machine gets less to do.
type work struct {
	name  string
	pause time.Duration
	step  func(*run, *rand.Rand) error
}

var works = []work{
	{"applies", 1500 * time.Millisecond, (*run).applyPaper},
	{"rollouts", 5 * time.Second, (*run).rollOut},
	{"allocations", 500 * time.Millisecond, (*run).allocate},
	{"allocations", 500 * time.Millisecond, (*run).allocate},
	{"busy spells", time.Second, (*run).beBusy},
	{"busy spells", time.Second, (*run).beBusy},
	{"jobs", 2500 * time.Millisecond, (*run).runJob},
	{"volume writes", 500 * time.Millisecond, (*run).writeRecord},
	{"snapshots", 6 * time.Second, (*run).snapshot},
	{"requests", 500 * time.Millisecond, (*run).request},
	{"forbidden requests", 250 * time.Millisecond, (*run).trespass},
	{"event reads", 1500 * time.Millisecond, (*run).readEvents},
}

var errNothingToDo = errors.New("there is nothing to do")

func pick[T any](random *rand.Rand, from []T) (picked T, _ error) {
	if len(from) == 0 {
		return picked, errNothingToDo
	}
	return from[random.IntN(len(from))], nil
}

func (r *run) applyPaper(*rand.Rand) error {
	_, err := r.apply(paper, 0)
	return err
}

// apply waits between plan and apply, so that a registry can answer control and then hang on a node.
func (r *run) apply(workload string, wait time.Duration) (version string, _ error) {
	ctx, cancel := r.brief()
	defer cancel()
	plan, err := r.ledger.Plan(ctx, workload, r.spec(workload))
	if err != nil {
		return "", err
	}
	r.sleep(wait)
	version = plan.Spec.Pod.Containers[0].Env["VERSION"].Text
	applied, err := r.ledger.Apply(ctx, plan)
	if err == nil {
		r.history.note("the version %s is the revision %d of %s", version, applied.Revision, workload)
	}
	return version, err
}

func (r *run) rollOut(random *rand.Rand) error {
	workload, _ := pick(random, []string{web, web, arena, db})
	version, err := r.apply(workload, between(random, 0, 2*time.Second))
	if err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < patience/3 && !r.enough.Load() && r.sleep(2*tick); {
		if slices.ContainsFunc(r.census.living(workload), func(a *actor) bool { return a.version == version }) {
			return nil
		}
	}
	return fmt.Errorf("no pod of %s has the version %s yet", workload, version)
}

// spell is how long a unit stays protected. Some outlast the replacement of a silent node's units.
func spell(random *rand.Rand) time.Duration {
	if random.IntN(3) == 0 {
		return between(random, lostAfter, 3*lostAfter)
	}
	return between(random, tick, 2*time.Second)
}

func (r *run) allocate(random *rand.Rand) error {
	held, a, err := r.claim(fmt.Sprint("caller-", random.Uint32()))
	defer r.ledger.Done(held)
	if err != nil {
		return err
	}
	if err := r.protect(a, spell(random), func() error { return a.shows(held) }); err != nil {
		return err
	}
	r.ledger.Done(held)
	return r.signal(a, unit.Release, strconv.Itoa(held.Generation))
}

// claim repeats its key until it has an answer, as a caller must, and finds the process that it was given.
func (r *run) claim(key string) (held api.Allocation, a *actor, err error) {
	for {
		ctx, cancel := r.brief()
		held, err = r.ledger.Allocate(ctx, arena, key, 5)
		if cancel(); r.judge(err) == nil {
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
	if a = r.census.latest(held.Unit.Pod); a == nil {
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
		if r.census.doomed(a) {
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
		if cancel(); err == nil || api.Is(err, api.Conflict) || !r.sleep(3*tick) {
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

// runJob ends a run, and starts one if there is none. A run lasts until it is told to exit, so no second one can pass unseen.
func (r *run) runJob(random *rand.Rand) error {
	a, err := pick(random, r.census.living(batch))
	if err == nil {
		return r.finish(a, a.code())
	}
	ctx, cancel := r.brief()
	defer cancel()
	// Runs on a node that is away wait for it, so there may be a second.
	runs, err := client.Get(ctx, r.control, api.ListUnits, lab.At(batch))
	if open := slices.DeleteFunc(runs.Units, func(u api.Unit) bool { return !u.Run.FinishedAt.IsZero() }); err != nil || len(open) > 1 {
		return cmp.Or(err, errNothingToDo)
	}
	started, err := r.ledger.StartRun(ctx, batch)
	if err != nil {
		return err
	}
	r.history.note("%s is asked for", started.Key)
	return errNothingToDo
}

// code is what a run exits with: one in four fails. It is always the same for one process, which may hear it twice.
func (a *actor) code() int { return a.found.Nanosecond() / 1000 % 4 / 3 }

func (r *run) finish(a *actor, code int) error {
	ctx, cancel := r.brief()
	defer cancel()
	if _, _, err := a.Act(ctx, http.MethodPost, fmt.Sprint("/exit/", code), ""); err != nil {
		return err
	}
	if r.history.note("%v exits with %d", a, code); code == 0 {
		r.census.locked(func() { r.census.finished[a.name()] = a })
	}
	return nil
}

// records counts, by key, those that a unit of db has synced.
type records struct {
	sync.Mutex
	synced map[string]int
}

const recordsFile, recordBytes = "/data/records", 512

func record(key string, number int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%4s:%010d\n", key, number), recordBytes/16)
}

func (r *run) writeRecord(random *rand.Rand) error {
	a, err := pick(random, r.census.living(db))
	if err != nil {
		return err
	}
	next, err := r.readRecords(a)
	if err != nil {
		return err
	}
	ctx, cancel := r.brief()
	defer cancel()
	status, answer, err := a.Act(ctx, http.MethodPut, fmt.Sprint("/write/", next*recordBytes, recordsFile), string(record(a.Key, next)))
	switch {
	case err != nil:
		return fmt.Errorf("%v takes no write", a)
	case status != http.StatusOK:
		return fmt.Errorf("%v cannot write: %s", a, bytes.TrimSpace(answer))
	}
	r.records.Lock()
	defer r.records.Unlock()
	r.records.synced[a.Key] = next + 1
	return nil
}

// readRecords checks every record that a unit has synced, and counts them.
func (r *run) readRecords(a *actor) (count int, _ error) {
	r.records.Lock()
	count = r.records.synced[a.Key]
	r.records.Unlock()
	stored, err := os.ReadFile(a.Path(recordsFile))
	if _, dying := os.Stat(a.Path("/data")); dying != nil || !a.alive() || r.census.doomed(a) {
		return 0, errNothingToDo
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, noByteLost.Broken("%v cannot read its volume: %v", a, err)
	}
	for i := range count {
		if len(stored) < (i+1)*recordBytes || !bytes.HasPrefix(stored[i*recordBytes:], record(a.Key, i)) {
			return 0, noByteLost.Broken("%v has synced %d records, and lacks the record %d", a, count, i)
		}
	}
	return count, nil
}

// snapshot takes a snapshot, which freezes the volume for a moment, or deletes the last.
func (r *run) snapshot(random *rand.Rand) error {
	ctx, cancel := r.brief()
	defer cancel()
	name := fmt.Sprintf("db.%d.data", random.IntN(3))
	volume, err := client.Get(ctx, r.control, api.GetVolume, lab.At(name))
	if err != nil {
		return err
	}
	var operation api.Operation
	if len(volume.Snapshots) == 0 {
		operation, err = client.Call(ctx, r.control, api.SnapshotVolume, lab.At(name), api.NewSnapshot{Name: "last"})
	} else {
		operation, err = client.Get(ctx, r.control, api.DeleteSnapshot, lab.At(name, "last").With("confirm", name))
	}
	if err == nil {
		r.history.note("the %s of %s is asked for", operation.Action, name)
		operation, err = client.Get(ctx, r.control, api.GetOperation, lab.At(name, strconv.Itoa(operation.Number)).With("wait", "true"))
	}
	if err == nil && (!operation.Finished() || operation.Error != "") {
		err = fmt.Errorf("the %s of %s is not done: %s", operation.Action, name, operation.Error)
	}
	return err
}

// ask requests from a client's pod the name of the workload at an address. Only web may ever answer.
func (r *run) ask(from *actor, address string) error {
	ctx, cancel := context.WithTimeout(r.ctx, 3*time.Second)
	defer cancel()
	answer, err := from.Get(ctx, "http://"+address+"/workload")
	if err == nil && answer != web && from.alive() {
		return firewallHolds.Broken("%v has reached %s at %s", from, answer, address)
	}
	return err
}

func (r *run) request(random *rand.Rand) error {
	from, err := pick(random, r.census.living(caller))
	if err == nil && r.judge(r.ask(from, "web:8080")) != nil {
		err = fmt.Errorf("web does not answer %v", from)
	}
	return err
}

// trespass tries what the client's spec does not allow. It has made progress if it is refused.
func (r *run) trespass(random *rand.Rand) error {
	addresses := []string{outside, outside}
	for _, a := range slices.Concat(r.census.living(db), r.census.living(arena)) {
		addresses = append(addresses, a.Address.String()+":8080")
	}
	address, _ := pick(random, addresses)
	from, err := pick(random, r.census.living(caller))
	if err != nil {
		return err
	}
	if errors.Is(r.judge(r.ask(from, address)), syscall.ECONNREFUSED) {
		return nil
	}
	return errNothingToDo
}

func (r *run) readEvents(*rand.Rand) error {
	ctx, cancel := r.brief()
	defer cancel()
	idle := errNothingToDo
	for _, workload := range []string{web, arena, db, batch} {
		events, err := r.ledger.Follow(ctx, workload, 0)
		if err != nil {
			return err
		}
		for _, e := range events {
			if idle = nil; slices.Contains([]unit.EventType{unit.EventLost, unit.EventDraining, unit.EventReleased, unit.EventStopped}, e.Type) {
				r.history.note("the event %d, of %s.%s at %s, is %s %s", e.Sequence, e.UnitKey, workload, e.Time.Local().Format("15:04:05.000"), e.Type, e.Data.Reason)
			}
		}
	}
	return idle
}
