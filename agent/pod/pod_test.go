package pod

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/zero/zero/internal/seeded"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestMain(m *testing.M) { seeded.Main(m, 500, 30) }

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func podOf(restart spec.RestartPolicy, roles ...spec.Role) Pod {
	content := spec.Pod{Restart: restart}
	for i, role := range roles {
		content.Containers = append(content.Containers, spec.Container{
			Name: "c" + strconv.Itoa(i), Role: role, Stop: spec.Stop{Signal: "SIGTERM", TimeoutSeconds: new(10)},
			Resolved: &spec.Resolved{},
		})
	}
	return Make("pod", 1, content)
}

// settle takes each action that is due, with success, and gives the time of the next.
func settle(p *Pod, now time.Time) time.Time {
	for {
		action, wake := p.Next(now, 1)
		if action.Verb == None {
			return wake
		}
		p.Begin(action, now)
		p.Did(action, now)
	}
}

func TestRestartsBackOffAndALongRunStartsAfresh(t *testing.T) {
	p, now := podOf(spec.RestartAlways, spec.Main), epoch
	var waits []time.Duration
	for _, life := range []time.Duration{0, 0, 0, 0, 0, 0, 0, 0, time.Minute, 0} {
		settle(&p, now)
		now = now.Add(life)
		p.Exited(0, api.Exit{Code: 1, At: now})
		wake := settle(&p, now)
		waits, now = append(waits, wake.Sub(now)/time.Second), wake
	}
	if want := []time.Duration{1, 2, 4, 8, 16, 32, 60, 60, 1, 2}; !slices.Equal(waits, want) {
		t.Errorf("waits in seconds: got %d, want %d", waits, want)
	}
}

func TestResults(t *testing.T) {
	for _, test := range []struct {
		restart spec.RestartPolicy
		code    int
		want    link.Phase
	}{
		{spec.RestartAlways, 0, link.Running}, {spec.RestartAlways, api.ExitUnknown, link.Running},
		{spec.RestartOnFailure, 0, link.Succeeded}, {spec.RestartOnFailure, 1, link.Running},
		{spec.RestartOnFailure, api.ExitUnknown, link.Failed},
		{spec.RestartNever, 0, link.Succeeded}, {spec.RestartNever, 1, link.Failed},
	} {
		p := podOf(test.restart, spec.Main)
		settle(&p, epoch)
		p.Exited(0, api.Exit{Code: test.code, At: epoch})
		settle(&p, epoch)
		if p.Status().Phase != test.want {
			t.Errorf("%s after code %d: got %s, want %s", test.restart, test.code, p.Status().Phase, test.want)
		}
	}
}

func TestAClockSetBackDelaysNoKill(t *testing.T) {
	p := podOf(spec.RestartAlways, spec.Main)
	settle(&p, epoch)
	p.Stop("delete")
	settle(&p, epoch)
	now := epoch.Add(-24 * time.Hour)
	p.Resumed(now)
	if wait := settle(&p, now).Sub(now); wait != 10*time.Second {
		t.Errorf("the kill comes after %v", wait)
	}
}

func TestAnAgonesServerIsToldToCallReady(t *testing.T) {
	for agones, want := range map[bool]string{true: "call Ready()", false: "/zaroz/signals/ready"} {
		p := podOf(spec.RestartAlways, spec.Main)
		p.Spec.Policy = &spec.Policy{Agones: agones}
		settle(&p, epoch)
		p.Containers[0].Ready = true
		if reason := p.Status().Reason; !strings.Contains(reason, want) {
			t.Errorf("got %q, want %q in it", reason, want)
		}
	}
}

// podText stands for text that a pod or the OCI runtime wrote.
const podText = "hunter2"

// world is a pod with the containers that really exist.
type world struct {
	*rapid.T
	pod Pod
	now time.Time
	// exists holds the ids that were created and not removed, and alive those whose program runs.
	exists, alive map[string]bool
	// served holds the ids that have been ready.
	served   map[string]bool
	starts   map[int]int
	prepared bool
}

// check fails if an action is not allowed now.
func (w *world) check(action Action) {
	p, i := &w.pod, action.Container
	role := p.Spec.Containers[i].Role
	switch action.Verb {
	case Start:
		for j, other := range p.Containers {
			otherRole := p.Spec.Containers[j].Role
			earlier := otherRole == role && j < i || otherRole != role && (otherRole == spec.Init || role == spec.Main)
			if earlier && (otherRole == spec.Init && (!other.Finished || other.LastExit.Code != 0) ||
				otherRole == spec.Sidecar && !other.Ready) {
				w.Fatalf("%s %d starts before %s %d", role, i, otherRole, j)
			}
		}
		if p.End != nil || !w.prepared {
			w.Fatalf("a start in a pod that is ending or not prepared")
		}
	case Signal:
		for j := range p.Containers {
			later := j > i || p.Spec.Containers[j].Role != spec.Sidecar
			if role == spec.Sidecar && p.Containers[i].LivenessFailure == "" && later && w.alive[p.RunID(j)] {
				w.Fatalf("sidecar %d is stopped before container %d", i, j)
			}
		}
	case TearDown:
		if len(w.exists) > 0 {
			w.Fatalf("torn down around %v", w.exists)
		}
	}
}

// act takes the next action. It takes effect unless it fails, and its result is recorded unless the agent dies.
func (w *world) act(fails, dies bool) (wake time.Time, rested bool) {
	p := &w.pod
	action, wake := p.Next(w.now, 1)
	if action.Verb == None {
		return wake, true
	}
	w.check(action)
	p.Begin(action, w.now)
	id := p.RunID(action.Container)
	if fails {
		p.Failed(action, "planted", w.now)
		return wake, false
	}
	switch action.Verb {
	case Prepare, TearDown:
		w.prepared = action.Verb == Prepare
	case Create:
		w.exists[id] = true
	case Start:
		if !w.alive[id] {
			w.starts[action.Container]++
		}
		w.alive[id] = true
	case Remove:
		delete(w.exists, id)
		delete(w.alive, id)
	}
	if dies {
		w.restartAgent()
		return wake, false
	}
	p.Did(action, w.now)
	if action.Verb == Kill {
		w.exit(action.Container, 137)
	}
	return wake, false
}

// work takes every action that there is, and waits for those that are not due.
func (w *world) work() {
	for range 100 {
		wake, rested := w.act(false, false)
		if rested && wake.IsZero() {
			return
		}
		if rested {
			w.now = wake
		}
	}
}

func (w *world) restartAgent() {
	data, err := json.Marshal(w.pod)
	w.pod = (Pod{})
	if err != nil || json.Unmarshal(data, &w.pod) != nil {
		w.Fatalf("the pod does not pass through JSON: %v", err)
	}
	w.pod.Resumed(w.now)
}

func (w *world) exit(i, code int) {
	delete(w.alive, w.pod.RunID(i))
	w.pod.Exited(i, api.Exit{Code: code, At: w.now})
	w.pod.Examined(i, []string{podText}, "")
}

func (w *world) pass(i int) {
	w.pod.Probed(i, "")
	if w.pod.Containers[i].Ready {
		w.served[w.pod.RunID(i)] = true
	}
}

// comeUp lets each container in turn finish or become ready.
func (w *world) comeUp(*rapid.T) {
	for _, i := range w.pod.startOrder() {
		w.work()
		switch {
		case w.pod.Containers[i].Step != Running:
		case w.pod.Spec.Containers[i].Role == spec.Init:
			w.exit(i, 0)
		default:
			w.pass(i)
		}
	}
}

func (w *world) someRunning(t *rapid.T, do func(i int)) {
	if i := rapid.IntRange(0, len(w.pod.Containers)-1).Draw(t, "container"); w.pod.Containers[i].Step == Running {
		do(i)
	}
}

func (w *world) invariants(t *rapid.T) {
	p := &w.pod
	for id := range w.exists {
		if !p.HasRun(id) {
			t.Fatalf("%s is leaked", id)
		}
	}
	allServed := p.Retry.Count == 0
	for i, c := range p.Containers {
		allServed = allServed && (c.Finished || w.alive[p.RunID(i)] && w.served[p.RunID(i)])
		role := p.Spec.Containers[i].Role
		if p.Ready() && !c.Finished && !w.alive[p.RunID(i)] {
			t.Fatalf("ready without container %d", i)
		}
		if p.Spec.Restart == spec.RestartNever && role != spec.Sidecar && w.starts[i] > 1 {
			t.Fatalf("container %d ran twice", i)
		}
	}
	p.EmitEvents("node", w.now)
	if status := p.Status(); strings.Contains(fmt.Sprint(status.Reason, status.Lifecycle.Events), podText) {
		t.Fatalf("a reason quotes output: %+v", status)
	}
	p.Lifecycle.EventLog.Events = nil
	if status := p.Status(); status.Stuck && allServed {
		t.Fatalf("stuck, though each container has served and still runs: %s", status.Reason)
	}
	if status := p.Status(); !status.Ready && status.Reason == "" {
		t.Fatalf("not ready, and no reason: %+v", status)
	}
}

func TestAnyHistoryKeepsOrderAndEndsClean(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		roles := append(rapid.SliceOfN(rapid.SampledFrom([]spec.Role{spec.Init, spec.Sidecar, spec.Main}), 0, 4).Draw(t, "roles"),
			spec.Main)
		restart := rapid.SampledFrom([]spec.RestartPolicy{spec.RestartAlways, spec.RestartOnFailure, spec.RestartNever}).Draw(t, "restart")
		w := &world{T: t, pod: podOf(restart, roles...), now: epoch, exists: map[string]bool{}, alive: map[string]bool{},
			served: map[string]bool{}, starts: map[int]int{}}
		t.Repeat(map[string]func(*rapid.T){
			"": w.invariants,
			"work": func(t *rapid.T) {
				for range rapid.IntRange(1, 6).Draw(t, "actions") {
					w.act(false, false)
				}
			},
			"fail": func(*rapid.T) { w.act(true, false) },
			"die":  func(*rapid.T) { w.act(false, true) },
			"wait": func(t *rapid.T) { w.now = w.now.Add(time.Duration(rapid.IntRange(1, 90).Draw(t, "s")) * time.Second) },
			"exit": func(t *rapid.T) { w.someRunning(t, func(i int) { w.exit(i, rapid.IntRange(-1, 1).Draw(t, "code")) }) },
			"fail to start": func(t *rapid.T) {
				if action, _ := w.pod.Next(w.now, 1); action.Verb == Start && !w.alive[w.pod.RunID(action.Container)] {
					w.pod.StartFailed(action.Container, rapid.IntRange(126, 128).Draw(t, "code"), podText, w.now)
				}
			},
			"come up": w.comeUp,
			"crash often": func(t *rapid.T) {
				w.someRunning(t, func(i int) {
					for range crashLoop {
						if w.pod.Containers[i].Step == Running {
							w.exit(i, 1)
							w.work()
						}
					}
				})
			},
			"probe": func(t *rapid.T) {
				w.someRunning(t, func(i int) {
					if roles[i] == spec.Init {
						w.exit(i, 0)
					} else if health := rapid.IntRange(0, 6).Draw(t, "health"); health < 4 {
						w.pass(i)
					} else if health < 6 {
						w.pod.Probed(i, "planted")
					} else {
						w.pod.LivenessFailed(i, "planted")
					}
				})
			},
		})

		w.pod.Stop("delete")
		w.work()
		if w.pod.Stage != Ended || w.prepared || len(w.exists) > 0 {
			t.Fatalf("it did not end clean: %+v", w.pod)
		}
	})
}

func TestOnlyARecentKillForMemoryExplainsAnExit(t *testing.T) {
	p, now := podOf(spec.RestartAlways, spec.Main), epoch
	for run, test := range []struct {
		outlives time.Duration
		oom      bool
	}{{0, true}, {time.Hour, false}} {
		settle(&p, now)
		p.OOMKilled(0, 1, now)
		p.OOMKilled(0, 2, now)
		now = now.Add(test.outlives)
		p.OOMKilled(0, 2, now)
		p.Exited(0, api.Exit{Code: 137, At: now})
		if c := p.Status().Containers[0]; c.LastExit.OOM != test.oom || c.OOMKills != 2*(run+1) {
			t.Errorf("after %v: %d kills, and it %s", test.outlives, c.OOMKills, c.LastExit.Reason)
		}
		now = settle(&p, now)
	}
}
