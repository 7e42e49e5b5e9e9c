package problems_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/alerts"
	"github.com/zero/zero/control/controllers"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/problems"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/memcontrol"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the store fails on purpose
	m.Run()
}

// world is control with the nodes a and b, whose pods say what a test has them say. It has a receiver and no sender, so the
// outbox keeps every alert.
type world struct {
	*testing.T
	*memcontrol.Control
	// reports has what was last said of each pod. A pod that is not in it is ready.
	reports map[string]link.PodStatus
	// read counts the alerts that the test has seen.
	read           int
	commits, looks int
}

var host = api.Host{Architecture: "amd64", MemoryMiB: 1 << 22, MaxPods: 2000}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{T: t, reports: map[string]link.PodStatus{}}
	all := controllers.All(controllers.Timing{})
	for i, controller := range all {
		all[i].Reconcile = func(tx *state.Tx, key string) time.Time {
			w.looks++
			return controller.Reconcile(tx, key)
		}
	}
	w.Control = memcontrol.New(t, engine.Config{Controllers: all, KeepEvents: 20})
	w.Store.Committed = func([]store.Object) { w.commits++ }
	w.Must(func(tx *state.Tx) { alerts.Set(tx, &alerts.Receiver{Origin: "https://chat.example"}, nil) })
	for _, node := range []string{"a", "b"} {
		must.Do(t, w.Join(node, map[string]string{"is": node}))
		w.connect(node)
	}
	return w
}

func (w *world) connect(node string) {
	must.Get(w.BeginSession(node))
	report := link.Report{Host: &host, Storage: &link.Storage{RoomMiB: 1000}}
	for _, u := range w.View().UnitsOn(node) {
		report.Pods = append(report.Pods, w.statusOf(u))
	}
	must.Do(w, w.Report(node, report))
}

func (w *world) statusOf(u *state.Unit) link.PodStatus {
	status, said := w.reports[u.Pod.ID]
	if !said {
		status = link.PodStatus{Phase: link.Running, Ready: true}
	}
	status.Pod, status.Revision = u.Pod.ID, u.Pod.Revision
	return status
}

// restart restarts control. The nodes given are back after five seconds.
func (w *world) restart(nodes ...string) {
	w.Restart()
	w.Advance(5 * time.Second)
	for _, node := range nodes {
		w.connect(node)
	}
}

// apply stores a spec for the node a.
func (w *world) apply(name string, s spec.Spec, args ...string) {
	w.Helper()
	s.Name, s.Pod.Containers = name, []spec.Container{{Name: "main", Image: memcontrol.Image, Args: args}}
	for volume := range s.Pod.Volumes {
		s.Pod.Containers[0].Mounts = []spec.Mount{{Volume: volume, Path: "/data"}}
		s.Settings.Backup = &spec.Backup{Exclude: []string{volume}} // or the lack of a target would be a problem too
	}
	if s.Settings.Nodes == nil {
		s.Settings.Nodes = map[string]string{"is": "a"}
	}
	_, err := w.Apply(s)
	must.Do(w, err)
}

func (w *world) workload(name string) *state.Workload {
	return must.Get(w.View().Workload("default", name))
}

func (w *world) newestUnit(name string) *state.Unit {
	units := w.View().UnitsOf(w.workload(name))
	return units[len(units)-1]
}

// say reports on a workload's newest pod.
func (w *world) say(name string, status link.PodStatus) {
	u := w.newestUnit(name)
	w.reports[u.Pod.ID] = status
	must.Do(w, w.Report(u.Pod.Node, link.Report{Pods: []link.PodStatus{w.statusOf(u)}}))
}

var (
	ready     = link.PodStatus{Phase: link.Running, Ready: true}
	unready   = link.PodStatus{Phase: link.Running, Reason: "not ready"}
	stuck     = link.PodStatus{Phase: link.Starting, Stuck: true, Reason: "the image cannot be pulled"}
	succeeded = link.PodStatus{Phase: link.Succeeded, ExitCode: new(0)}
	failed    = link.PodStatus{Phase: link.Failed, ExitCode: new(3), Reason: "container main exited with code 3", LastOutput: "hunter2"}
)

// wantProblems lets a second pass, and requires the list to be these, each as a code and a name. It gives their messages.
func (w *world) wantProblems(want ...string) (messages string) {
	w.Helper()
	w.Advance(time.Second)
	var got []string
	for _, p := range problems.List(w.View()) {
		got, messages = append(got, strings.TrimSpace(string(p.Code)+" "+p.Name)), messages+p.Message+"\n"
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the problems are %q, want %q:\n%s", got, want, messages)
	}
	return messages
}

// newAlerts gives those that the test has not seen.
func (w *world) newAlerts() (all []api.Alert) {
	must.Do(w, w.Store.Scan("alert", "", func(_ string, value []byte) error {
		all = append(all, api.Alert{})
		return json.Unmarshal(value, &all[len(all)-1])
	}))
	unread := all[w.read:]
	w.read = len(all)
	return unread
}

// wantAlerts lets some time pass, and requires the new alerts to be these, each as a verb, a code and a count.
func (w *world) wantAlerts(within time.Duration, want ...string) []api.Alert {
	w.Helper()
	w.Advance(within)
	var got []string
	unread := w.newAlerts()
	for _, alert := range unread {
		verb := strings.TrimPrefix(string(alert.Type), "problem.")
		got = append(got, fmt.Sprint(verb, " ", alert.Problems[0].Code, " ", len(alert.Problems)+alert.Omitted))
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the alerts are %q, want %q", got, want)
	}
	return unread
}

func (w *world) wantIn(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Fatalf("%q is missing from: %s", part, text)
		}
	}
}

// wantIdle requires that no controller runs, and nothing is committed, for a time.
func (w *world) wantIdle(period time.Duration) {
	w.Helper()
	w.commits, w.looks = 0, 0
	w.Advance(period)
	if w.commits+w.looks > 0 {
		w.Fatalf("%d commits and %d looks, with nothing to do", w.commits, w.looks)
	}
}
