package reconcile_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/status"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func service(replicas, surge, unavailable int) spec.Spec {
	return spec.Spec{Settings: spec.Settings{Replicas: &replicas, Rollout: &spec.Rollout{MaxSurge: &surge, MaxUnavailable: &unavailable}}}
}

// knownReady holds the pods that control knows to be ready, and whether each is still wanted.
func (w *world) knownReady() map[string]bool {
	ready := map[string]bool{}
	for _, u := range w.units() {
		if u.Pod.Live() && u.Report.Ready && w.node(u.Pod.Node).Connected() {
			ready[u.Pod.ID] = u.Pod.Stop == ""
		}
	}
	return ready
}

func TestRolloutsKeepTheirBoundsAndConverge(t *testing.T) {
	for _, shape := range []string{"stateless", "stateful", "daemon"} {
		t.Run(shape, rapid.MakeCheck(func(t *rapid.T) {
			w := newWorld(t)
			w.unchecked = rapid.Bool().Draw(t, "unchecked")
			replicas, surge := len(nodeNames), 0
			if shape == "stateless" {
				surge = rapid.IntRange(0, 3).Draw(t, "surge")
			}
			unavailable, version := rapid.IntRange(max(0, 1-surge), 2).Draw(t, "unavailable"), "1"
			apply := func() {
				s := service(replicas, surge, unavailable)
				s.Stateful = shape == "stateful"
				if shape == "daemon" {
					s.Kind, s.Settings.Replicas = spec.Daemon, nil
				}
				w.apply(s, version)
			}
			apply()
			seen, stopped := map[string]bool{}, map[string]bool{}
			served := w.watchServedPods()
			w.decided = func() {
				served(replicas, unavailable)
				w.checkReadyIsTrue()
				counted, grew, serving, tookReady, floor := 0, false, 0, false, replicas-unavailable
				ready := w.knownReady()
				for _, pod := range w.live() {
					// The surge leaves out pods that are not being replaced, stopping ones on a lost node, and all on an abandoned one.
					node := w.node(pod.node)
					leftOut := pod.stop == "scale_down" || pod.stop != "" && node.Lost() || node.Abandoned()
					if shape != "stateless" {
						leftOut = w.View().UnitOfPod(pod.node, pod.Pod).Retiring
					}
					if !leftOut {
						counted++
					}
					if ready[pod.Pod] {
						serving++
					}
					if _, wasReady := ready[pod.Pod]; wasReady && pod.stop != "" && !stopped[pod.Pod] &&
						(shape == "stateless" || pod.stop != "scale_down") && (shape != "daemon" || pod.stop != "node_drain") {
						tookReady = true
					}
					grew = grew || !seen[pod.unit]
					seen[pod.unit], stopped[pod.Pod] = true, pod.stop != ""
				}
				for _, n := range state.Nodes.All(w.View()) {
					if shape == "daemon" && (n.Lost() || n.Draining) {
						floor--
					}
				}
				w.require(!grew || counted <= replicas+surge, "grew to %d pods, for %d replicas and a surge of %d",
					counted, replicas, surge)
				w.require(!tookReady || serving >= floor, "stopped a ready pod, leaving %d where %d must serve", serving, floor)
			}
			w.decided()
			actions := w.troubles(map[string]func(*truePod){"crash": func(pod *truePod) {
				pod.Ready = false
				w.report(pod)
			}})
			actions["apply"] = func(t *rapid.T) {
				version = rapid.SampledFrom([]string{"1", "2", "3", "broken"}).Draw(t, "version")
				apply()
			}
			actions["restart"] = func(*rapid.T) {
				w.do(commands.RestartWorkload)
			}
			if shape != "daemon" {
				actions["scale"] = func(t *rapid.T) {
					replicas = rapid.IntRange(0, 7).Draw(t, "replicas")
					apply()
				}
			}
			t.Repeat(actions)

			w.undrainAll()
			version = "last"
			apply()
			w.converge(api.WorkloadReady)
			w.require(len(w.truth) == replicas, "%d pods for %d replicas", len(w.truth), replicas)
			for _, pod := range w.truth {
				w.require(pod.Ready && pod.stop == "" && pod.Revision == w.workload().Revision, "the pod %+v is left", pod)
			}
			w.require(len(w.workload().Contents) == 1, "%d revisions are still in memory", len(w.workload().Contents))
			w.deleteLeavesNothing()
		}))
	}
}

func (w *world) stopping() (ids []string) {
	for _, pod := range w.live() {
		if pod.stop != "" {
			ids = append(ids, pod.Pod)
		}
	}
	return ids
}

func TestUnreadyOldPodsGoFirst(t *testing.T) {
	w := newWorld(t)
	w.apply(service(4, 0, 1), "1")
	w.converge(api.WorkloadReady)
	sick := w.live()[1]
	sick.Ready = false
	w.report(sick)
	w.apply(service(4, 0, 1), "2")
	w.require(len(w.stopping()) == 1 && sick.stop == "rollout", "%v are stopping, and %s is the unready one", w.stopping(), sick.Pod)
}

func TestABlipDuringAStalledRolloutCostsNoPod(t *testing.T) {
	w := newWorld(t)
	w.apply(service(3, 1, 0), "1")
	w.converge(api.WorkloadReady)
	good := w.live()
	w.apply(service(3, 1, 0), "broken")
	w.converge(api.WorkloadStalled)
	for _, pod := range good {
		pod.Ready = false
		w.report(pod)
	}
	w.require(len(w.stopping()) == 0, "%v are stopping", w.stopping())
}

func TestSilenceCountsFromControlsStart(t *testing.T) {
	w := newWorld(t)
	w.apply(service(3, 1, 0), "1")
	w.converge(api.WorkloadReady)
	w.apply(service(3, 1, 0), "2")
	w.Now = w.Now.Add(time.Hour)
	w.restartControl()
	shown := func() api.UnitState { return status.Unit(w.View(), w.units()[0]).State }
	w.pass(9 * time.Second)
	w.require(shown() == api.UnitStarting && w.status().State == api.WorkloadProgressing, "after 9 s: %s, %+v", shown(), w.status())
	w.pass(time.Second)
	w.require(shown() == api.UnitLost, "after 10 s: %s", shown())
	w.pass(time.Hour)
	w.require(len(w.live()) == 4 && len(w.stopping()) == 0, "%d pods, of which %v are stopping", len(w.live()), w.stopping())
	w.converge(api.WorkloadReady)
}

// checkReadyIsTrue holds a status on which a wait would succeed to the pods.
func (w *world) checkReadyIsTrue() {
	shown := w.status()
	// What a node said last stands until it is lost, so that a restart of its agent makes nothing unready.
	unheard := slices.ContainsFunc(w.units(), func(u *state.Unit) bool { return u.Pod.Live() && !u.Node.Connected() })
	if shown.State != api.WorkloadReady || unheard {
		return
	}
	current := w.count(func(pod *truePod) bool { return pod.stop == "" && pod.Revision == w.workload().Revision && !pod.broken })
	w.require(current == shown.Wanted && current == len(w.live()), "%+v, with %d good pods of %d", shown, current, len(w.live()))
}

// watchServedPods gives a check, for after each step, that a rollout stops a pod that has served only while enough others remain,
// whether or not they are ready just then.
func (w *world) watchServedPods() func(replicas, unavailable int) {
	served, stopped := map[string]bool{}, map[string]bool{}
	return func(replicas, unavailable int) {
		remaining, took := 0, ""
		for _, u := range w.units() {
			if !u.Pod.Live() {
				continue
			}
			id := u.Pod.ID
			served[id] = served[id] || u.Report.Ready && (!w.unchecked || !u.Pod.Unproven) || !u.Pod.Unproven
			if served[id] && u.Pod.Stop == "rollout" && !stopped[id] {
				took = id
			}
			stopped[id] = u.Pod.Stop != ""
			if served[id] && !stopped[id] {
				remaining++
			}
		}
		for _, name := range nodeNames {
			if n := w.node(name); w.workload().Kind == spec.Daemon && (n.Lost() || n.Draining) {
				replicas--
			}
		}
		w.require(took == "" || remaining >= replicas-unavailable, "%s was stopped, which leaves %d pods that have served", took, remaining)
	}
}
