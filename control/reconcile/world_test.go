package reconcile_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/zero/zero/control/plan"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/internal/seeded"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestMain(m *testing.M) { seeded.Main(m, 200, 60) }

// disk is what a store would hold, by kind and key.
type disk map[[2]string][]byte

func (d disk) Get(kind, key string) ([]byte, error) { return d[[2]string{kind, key}], nil }

func (d disk) Pick(kind string, keys []string, visit func(string, []byte) error) error {
	return d.Scan(kind, "", func(key string, value []byte) error {
		if !slices.Contains(keys, key) {
			return nil
		}
		return visit(key, value)
	})
}

func (d disk) Keys(kind, prefix string, visit func(string) error) error {
	return d.Scan(kind, prefix, func(key string, _ []byte) error { return visit(key) })
}

func (d disk) Scan(kind, prefix string, visit func(string, []byte) error) error {
	for _, at := range slices.SortedFunc(maps.Keys(d), func(a, b [2]string) int { return strings.Compare(a[1], b[1]) }) {
		if at[0] == kind && strings.HasPrefix(at[1], prefix) {
			if err := visit(at[1], d[at]); err != nil {
				return err
			}
		}
	}
	return nil
}

// world is one workload, control, and the nodes with what truly runs on them.
type world struct {
	rapid.TB
	s    *state.State
	disk disk
	now  time.Time
	ids  int
	wake time.Time
	// truth holds every pod that a node has been given, by id.
	truth map[string]*truePod
	// decided is called after each decision.
	decided  func()
	stateful bool
}

type truePod struct {
	link.PodStatus
	node, unit, stop string
	broken           bool
	drainSeconds     int
}

var (
	nodeNames = []string{"a", "b", "c"}
	host      = &api.Host{Architecture: "amd64", MemoryMiB: 8192, MaxPods: 30}
)

func newWorld(t rapid.TB) *world {
	w := &world{TB: t, s: state.New(), disk: disk{}, now: time.Date(2027, 3, 27, 12, 0, 30, 0, time.UTC), truth: map[string]*truePod{},
		decided: func() {}}
	w.s.SetCluster(state.Cluster{ServiceSubnet: netip.MustParsePrefix("10.207.0.0/16")})
	w.s.AddNamespace(&state.Namespace{Name: "default"})
	w.s.AddImage(state.Tag{Name: "web:1", Digest: "sha256:1"}, &state.Image{Resolved: spec.Resolved{
		Digest: "sha256:1", Architectures: []string{"amd64"}, Command: []string{"/serve"}, StopSignal: "SIGTERM",
	}})
	for _, name := range nodeNames {
		w.s.AddNode(&state.Node{Name: name}, w.now)
		w.connect(name)
	}
	return w
}

func (w *world) check(err error) {
	if err != nil {
		w.Helper()
		w.Fatalf("%v", err)
	}
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		w.Helper()
		w.Fatalf(format, args...)
	}
}

func (w *world) moment() state.Moment {
	return state.Moment{Now: w.now, NewID: func() string { w.ids++; return fmt.Sprintf("%05d-id", w.ids) }}
}

func (w *world) workload() *state.Workload { return w.s.Namespaces["default"].Workloads["web"] }

func (w *world) status() api.Status { return status.Workload(w.s, w.workload(), w.now) }

// apply plans and stores a spec. Pods of the version "broken" never become ready.
func (w *world) apply(top spec.Spec, version string) {
	top.Name, top.Pod.Containers = "web", []spec.Container{{Name: "main", Image: "web:1", Args: []string{version}}}
	w.stateful = top.Stateful
	draft, _, err := plan.Make(w.s, &plan.Request{Namespace: "default", Name: "web", Spec: top})
	w.check(err)
	planned := draft.Plan()
	change, err := plan.Prepare("default", "web", planned.Apply())
	w.check(err)
	_, err = change.Store(w.s, "test", w.moment())
	w.check(err)
	w.decide()
}

// decide does what the engine does. It reconciles only what is touched or due, and tells nodes only of changes, so a missed one shows.
func (w *world) decide() {
	reconcile.Silence(w.s, w.now, reconcile.DefaultPatience)
	if w.workload() != nil && (w.workload().Soon || !w.wake.IsZero() && !w.now.Before(w.wake)) {
		w.workload().Soon = false
		w.s.Touch(w.workload())
	}
	for dirty := w.s.TakeDirty(); len(dirty) > 0; dirty = w.s.TakeDirty() {
		w.wake = reconcile.Workload(w.s, dirty[0], w.moment())
	}
	changes := w.s.TakeChanges()
	objects, err := changes.Objects()
	w.check(err)
	for _, object := range objects {
		w.disk[[2]string{object.Kind, object.Key}] = object.Value
		if object.Value == nil {
			delete(w.disk, [2]string{object.Kind, object.Key})
		}
	}
	for node, pods := range changes.Pods {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(pods))) {
			w.deliver(node, id)
		}
	}
	w.checkBooks()
	w.decided()
}

func (w *world) deliver(node, id string) {
	u, pod := w.s.Nodes[node].Units[id], w.truth[id]
	switch {
	case u == nil:
		w.require(pod.Phase.Ended() || w.s.Nodes[node].Abandoned && !w.stateful, "the pod %s was withdrawn while it ran", id)
		delete(w.truth, id)
	case pod == nil:
		w.require(w.s.Nodes[node].Connected, "the pod %s went to a node that is away", id)
		w.truth[id] = &truePod{
			PodStatus: link.PodStatus{Pod: id, Phase: link.Starting, Revision: u.Pod.Revision},
			node:      node, unit: u.ID, stop: u.Pod.Stop, broken: u.Content().Pod.Containers[0].Args[0] == "broken",
		}
	default:
		pod.stop, pod.Revision, pod.drainSeconds = u.Pod.Stop, u.Pod.Revision, u.DrainSeconds()
	}
}

// checkBooks holds what is true of every kind.
func (w *world) checkBooks() {
	live := map[string]bool{}
	for _, pod := range w.live() {
		w.require(!live[pod.unit], "the unit %s has two live pods", pod.unit)
		live[pod.unit] = true
	}
	for _, n := range w.s.Nodes {
		var held state.Usage
		for _, u := range n.Units {
			if u.Pod.Live() {
				held = held.Plus(state.Usage{Pods: 1, MemoryMiB: u.Pod.MemoryMiB})
			}
		}
		w.require(held == n.Reserved && held.Pods <= host.MaxPods, "the node %s holds %v, and has reserved %v", n.Name, held, n.Reserved)
	}
}

func (w *world) live() (pods []*truePod) {
	for _, id := range slices.Sorted(maps.Keys(w.truth)) {
		if !w.truth[id].Phase.Ended() {
			pods = append(pods, w.truth[id])
		}
	}
	return pods
}

func (w *world) report(pod *truePod) {
	if n := w.s.Nodes[pod.node]; n.Connected {
		reconcile.Report(w.s, n, link.Report{Pods: []link.PodStatus{pod.PodStatus}}, w.now)
		w.decide()
	}
}

// progress takes a pod one step towards what control wants.
func (w *world) progress(pod *truePod) {
	if pod.stop != "" && !pod.Life.Busy {
		w.end(pod, link.Stopped, 0)
		return
	}
	pod.Phase, pod.Ready, pod.Stuck = link.Running, !pod.broken, pod.broken
	w.report(pod)
}

func (w *world) end(pod *truePod, phase link.Phase, code int) {
	pod.Phase, pod.Ready, pod.ExitCode = phase, false, &code
	w.report(pod)
}

func (w *world) connect(node string) {
	report := link.Report{Host: host}
	for _, pod := range w.truth {
		if pod.node == node {
			report.Pods = append(report.Pods, pod.PodStatus)
		}
	}
	reconcile.Report(w.s, w.s.Nodes[node], report, w.now)
	w.decide()
}

func (w *world) disconnect(node string) {
	reconcile.Disconnect(w.s, w.s.Nodes[node], w.now, false)
	w.decide()
}

func (w *world) drain(node string, draining bool) {
	w.s.Nodes[node].Draining = draining
	w.s.SaveNode(w.s.Nodes[node])
	w.decide()
}

func (w *world) undrainAll() {
	for _, node := range nodeNames {
		w.drain(node, false)
	}
}

func (w *world) restartControl() {
	var err error
	w.s, err = state.Load(w.disk, w.now)
	w.check(err)
	w.decide()
}

// pass moves the clock. As the engine does, it takes another look after a step back.
func (w *world) pass(d time.Duration) {
	w.now = w.now.Add(d)
	if d < 0 {
		w.s.Touch(w.workload())
	}
	w.decide()
}

// troubles are the random steps that every kind must bear.
func (w *world) troubles(onPod map[string]func(*truePod)) map[string]func(*rapid.T) {
	jumps := []time.Duration{time.Second, 11 * time.Second, 2 * time.Minute, 25 * time.Hour, -time.Minute, -3 * time.Hour}
	actions := map[string]func(*rapid.T){
		"restart control": func(*rapid.T) { w.restartControl() },
		"disconnect":      func(t *rapid.T) { w.disconnect(rapid.SampledFrom(nodeNames).Draw(t, "node")) },
		"connect":         func(t *rapid.T) { w.connect(rapid.SampledFrom(nodeNames).Draw(t, "node")) },
		"clock":           func(t *rapid.T) { w.pass(rapid.SampledFrom(jumps).Draw(t, "jump")) },
		"drain": func(t *rapid.T) {
			w.drain(rapid.SampledFrom(nodeNames).Draw(t, "node"), rapid.Bool().Draw(t, "draining"))
		},
		"calm": func(*rapid.T) { w.round() },
	}
	onPod["progress"] = w.progress
	onPod["reboot"] = func(pod *truePod) { w.end(pod, link.Stopped, 0) }
	for name, act := range onPod {
		actions[name] = func(t *rapid.T) {
			if pods := w.live(); len(pods) > 0 {
				act(pods[rapid.IntRange(0, len(pods)-1).Draw(t, "pod")])
			}
		}
	}
	return actions
}

// round connects every node, and takes every pod a step on.
func (w *world) round() {
	for _, node := range nodeNames {
		w.connect(node)
	}
	for _, pod := range w.live() {
		w.progress(pod)
	}
}

// converge lets all go well until the workload is in a state.
func (w *world) converge(goal api.WorkloadState) {
	w.Helper()
	for range 100 {
		w.round()
		if w.status().State == goal {
			return
		}
		w.pass(5 * time.Second)
	}
	w.Fatalf("never %s: %+v", goal, w.status())
}

func (w *world) deleteLeavesNothing() {
	w.decided = func() {}
	w.workload().Deleting = true
	w.s.SaveWorkload(w.workload())
	w.round()
	w.require(w.workload() == nil && len(w.truth) == 0, "%d pods outlive a delete", len(w.truth))
	for at := range w.disk {
		w.require(!slices.Contains([]string{"workload", "unit", "revision", "content"}, at[0]), "%v outlives a delete", at)
	}
}
