package reconcile_test

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/reconcile"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func cronJob(schedule, zone string, concurrency spec.Concurrency) spec.Spec {
	return spec.Spec{Kind: spec.CronJob, Settings: spec.Settings{Schedule: schedule, TimeZone: zone, Concurrency: concurrency}}
}

func (w *world) keys() string {
	var keys []string
	for _, u := range w.units() {
		keys = append(keys, u.Key)
	}
	return fmt.Sprint(keys)
}

func (w *world) finishAll() {
	for _, pod := range w.live() {
		w.end(pod, link.Succeeded, 0)
	}
}

func TestRunsAreUniqueAndBounded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		concurrency := rapid.SampledFrom([]spec.Concurrency{spec.Allow, spec.Forbid, spec.Replace}).Draw(t, "concurrency")
		job, retries := cronJob("* * * * *", "Europe/Berlin", concurrency), rapid.IntRange(0, 2).Draw(t, "retries")
		job.Settings.Retries, job.Settings.KeepRuns, job.Settings.TimeoutSeconds = &retries, 2,
			new(rapid.SampledFrom([]int{0, 90}).Draw(t, "timeout"))
		w.apply(job, "1")

		runs, podsOf, settled := map[time.Time]string{}, map[string]map[string]bool{}, map[string]int{}
		w.decided = func() {
			started, finished := 0, 0
			for _, u := range w.units() {
				if due := u.Run.ScheduledAt; !due.IsZero() && runs[due] != u.ID {
					w.require(runs[due] == "" && !due.After(w.Now) && w.Now.Sub(due) < time.Minute,
						"at %v, a second or untimely run for %v", w.Now, due)
					runs[due] = u.ID
					started++
				}
				if u.Run.Finished() {
					finished++
				}
			}
			w.require(started <= 1 && finished <= 2, "%d runs started at once, and %d finished ones are kept", started, finished)
			w.require(concurrency == spec.Allow || len(w.live()) <= 1, "%d runs overlap", len(w.live()))
			for _, pod := range w.live() {
				if podsOf[pod.unit] == nil {
					podsOf[pod.unit] = map[string]bool{}
				}
				podsOf[pod.unit][pod.Pod] = true
				w.require(len(podsOf[pod.unit]) <= retries+1 && settled[pod.unit] == 0, "the run %s got a pod too many", pod.unit)
			}
		}
		settle := func(phase link.Phase, code int) func(*truePod) {
			return func(pod *truePod) {
				settled[pod.unit]++
				w.end(pod, phase, code)
			}
		}
		actions := w.troubles(map[string]func(*truePod){
			"succeed": settle(link.Succeeded, 0),
			"vanish":  settle(link.Failed, api.ExitUnknown),
			"fail":    func(pod *truePod) { w.end(pod, link.Failed, 1) },
		})
		clock, latest := actions["clock"], w.Now
		actions["clock"] = func(t *rapid.T) {
			// Steps back that add up to a day count as a correction, after which instants come again.
			if latest.Sub(w.Now) > 20*time.Hour {
				w.pass(latest.Sub(w.Now))
			}
			clock(t)
			if w.Now.After(latest) {
				latest = w.Now
			}
		}
		actions["apply"] = func(t *rapid.T) { w.apply(job, rapid.SampledFrom([]string{"1", "2"}).Draw(t, "version")) }
		actions["run"] = func(*rapid.T) {
			if reconcile.CheckRun(w.View(), w.workload()) == nil {
				w.do(func(tx *state.Tx, web *state.Workload) error {
					_, err := commands.StartRun(tx, web, spec.Override{})
					return err
				})
			}
		}
		t.Repeat(actions)
		w.undrainAll()

		job.Settings.Schedule = "0 0 29 2 *"
		w.apply(job, "1")
		for range 10 {
			w.round()
			w.finishAll()
			w.pass(time.Minute)
		}
		w.require(w.status().State == api.WorkloadScheduled, "runs are left: %+v", w.status())
		w.deleteLeavesNothing()
	})
}

func TestScheduleThroughAClockChange(t *testing.T) {
	w := newWorld(t)
	w.apply(cronJob("30 2 * * *", "Europe/Berlin", spec.Allow), "1")
	for range 2 { // on the first night there is no 02:30
		w.require(w.wake.Equal(w.status().NextRun), "it wakes at %v, and is due at %v", w.wake, w.status().NextRun)
		w.pass(w.wake.Sub(w.Now))
	}
	w.require(w.keys() == "[at-20270328-0100 at-20270329-0030]", "runs: %s", w.keys())
}

func TestAWrongClockCostsOneRunAndStopsNothing(t *testing.T) {
	const fiftyYears = 18263 * 24 * time.Hour
	w := newWorld(t)
	w.apply(cronJob("* * * * *", "", spec.Allow), "1")
	w.pass(fiftyYears)
	w.pass(-fiftyYears)
	w.pass(time.Minute)
	w.require(w.keys() == "[at-20770327-1200 at-20270327-1201]", "runs: %s", w.keys())
}

func TestConcurrencyPolicies(t *testing.T) {
	for concurrency, want := range map[spec.Concurrency]string{
		spec.Allow:   "[at-20270327-1201 at-20270327-1202], 2 live, 0 stopping",
		spec.Forbid:  "[at-20270327-1201], 1 live, 0 stopping",
		spec.Replace: "[at-20270327-1201 at-20270327-1202], 1 live, 1 stopping",
	} {
		w := newWorld(t)
		w.apply(cronJob("* * * * *", "", concurrency), "1")
		w.pass(time.Minute)
		w.pass(time.Minute)
		got := fmt.Sprintf("%s, %d live, %d stopping", w.keys(), len(w.live()), len(w.stopping()))
		w.require(got == want, "%s: got %s, want %s", concurrency, got, want)
		w.round()
		w.require(len(w.live()) > 0 && len(w.stopping()) == 0, "%s: no run goes on", concurrency)
	}
}

func TestRetriesBackOff(t *testing.T) {
	w := newWorld(t)
	w.apply(spec.Spec{Kind: spec.Job, Settings: spec.Settings{Retries: new(8)}}, "1")
	var waits []time.Duration
	for w.end(w.live()[0], link.Failed, 1); !w.wake.IsZero(); w.end(w.live()[0], link.Failed, 1) {
		waits = append(waits, w.wake.Sub(w.Now))
		w.pass(w.wake.Sub(w.Now))
	}
	w.require(fmt.Sprint(waits) == "[1s 2s 4s 8s 16s 32s 1m0s 1m0s]" && w.status().State == api.WorkloadFailed, "waits %v, then %+v",
		waits, w.status())
}

func TestANewRevisionSupersedesOnlyARunThatCannotStart(t *testing.T) {
	w, job := newWorld(t), spec.Spec{Kind: spec.Job}
	w.apply(job, "working")
	w.round()
	w.apply(job, "no such command")
	stuck := w.live()[1]
	stuck.Stuck = true
	w.report(stuck)
	w.apply(job, "corrected")
	w.require(len(w.live()) == 3 && fmt.Sprint(w.stopping()) == "["+stuck.Pod+"]", "%v of %d are stopping", w.stopping(), len(w.live()))
}

func TestCancellingEndsTheDrainOfAReplacedRun(t *testing.T) {
	w := newWorld(t)
	w.apply(cronJob("* * * * *", "", spec.Replace), "1")
	w.pass(time.Minute)
	pod := w.live()[0]
	pod.Lifecycle.Busy = true
	w.progress(pod)
	w.pass(time.Minute)
	w.require(pod.stop != "" && pod.drainSeconds > 0, "the replaced run does not drain: %+v", pod)
	w.do(func(tx *state.Tx, _ *state.Workload) error { return reconcile.CancelRun(tx, w.units()[0], "test") })
	w.require(pod.drainSeconds == 0, "its node still waits %d s", pod.drainSeconds)
}
