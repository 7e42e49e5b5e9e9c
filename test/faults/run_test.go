package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// The invariants, beside those of lab.Checker.
const (
	onePod         lab.Invariant = "no unit has two live pods"
	noEarlyStop    lab.Invariant = "no protected unit is stopped early by Zero"
	runOnce        lab.Invariant = "no finished job runs again"
	noByteLost     lab.Invariant = "no synced byte of a volume is lost"
	layerReadsBack lab.Invariant = "every synced byte of a layer reads back"
	firewallHolds  lab.Invariant = "no forbidden connection succeeds"
	noCrash        lab.Invariant = "no process of Zero crashes"
	converges      lab.Invariant = "the cluster converges"
	nothingLeaks   lab.Invariant = "nothing is leaked"
	everythingRuns lab.Invariant = "each kind of work goes on, and each kind of fault is injected"
)

const (
	tick = 100 * time.Millisecond
	// awaitTimeout covers the longest back-off, a minute, more than twice. It is only ever spent on a failure.
	awaitTimeout = 3 * time.Minute
	// A node is silent after the first, and its stateless units are replaced after the second.
	silentAfter, abandonedAfter = 4 * time.Second, 6 * time.Second
	// outside is a server beyond the cluster, which no spec lets a pod reach.
	outside = lab.InternetAddress + ":8080"
)

// run is one cluster under one seed. The test's goroutine alone touches the cluster and injects faults; the work goes through
// control and the actors.
type run struct {
	t             *testing.T
	seed          uint64
	cluster       *lab.Cluster
	control       *client.Client
	registryProxy *registryProxy
	images        []string
	before        map[string]lab.Resources // by node

	history *history
	checker *lab.Checker
	scanner *scanner
	records records
	// layerRecords counts the records that each actor has synced in its layer. One goroutine uses it.
	layerRecords map[*actor]int
	// busy holds the actors that are busy.
	busy sync.Map

	// ctx ends at the first violation, which is its cause.
	ctx      context.Context
	fail     context.CancelCauseFunc
	stopping atomic.Bool
	versions atomic.Int64
	progress map[string]*atomic.Int64 // by kind of work
	injected map[string]int           // by kind of fault
	// restartBlocked counts the faults that keep a killed program from being started again.
	restartBlocked map[*lab.Zero]int
	killed         map[*lab.Zero]bool
}

// shortNodeTimeouts are the flags with which control soon gives up on a node.
var shortNodeTimeouts = []string{"--silent-after", silentAfter.String(), "--abandoned-after", abandonedAfter.String()}

// newRun makes a run of a cluster that has no workloads yet.
func newRun(t *testing.T, seed uint64, c *lab.Cluster) *run {
	r := &run{
		t: t, seed: seed, cluster: c, control: c.Client, layerRecords: map[*actor]int{},
		before:  map[string]lab.Resources{},
		history: new(history), checker: lab.NewChecker(c.Client), records: records{synced: map[string]int{}},
		progress: map[string]*atomic.Int64{}, injected: map[string]int{}, restartBlocked: map[*lab.Zero]int{}, killed: map[*lab.Zero]bool{},
	}
	r.ctx, r.fail = context.WithCancelCause(t.Context())
	r.scanner = newScanner(c.Host.Dir, r.history)
	for _, w := range activities {
		r.progress[w.name] = new(atomic.Int64)
	}
	c.Push(lab.Actor(t))
	for _, n := range c.Nodes {
		r.scanner.subnets[n.Name], r.scanner.logs[n.Name] = c.WaitNode(n, api.NodeReady).Subnet, n.LogFile()
	}
	return r
}

// start makes a run on three nodes, with every workload ready.
func start(t *testing.T, seed uint64, controlFlags ...string) *run {
	node := []string{"--keep-unused-images", "8s"} // so that rollouts pull
	c := lab.StartCluster(t, lab.ClusterOptions{ControlFlags: controlFlags, Nodes: [][]string{node, node, node}, DiskMiB: 1024})
	r := newRun(t, seed, c)
	defer r.logFailure()

	r.registryProxy = &registryProxy{Registry: lab.StartRegistry(t, nil)}
	base := lab.Actor(t)
	c.PutSecret("login", r.registryProxy.PullSecret())
	for i := range 3 {
		r.images = append(r.images, r.registryProxy.pushVariant(base, i))
	}
	r.registryProxy.serve(t, c.Host)
	for _, n := range c.Nodes {
		r.registryProxy.serve(t, n.Host)
	}
	for _, n := range c.Nodes {
		r.before[n.Name] = n.NodeResources()
	}
	listener, err := c.Host.Listen("tcp", outside)
	r.must(err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "the outside") }))
	}()
	for _, name := range workloads {
		c.Apply(r.spec(name))
	}
	r.await(converges, r.converged)
	return r
}

// The workloads. Only web is pulled from the registry, and only client may connect, to web alone.
const (
	empty  = "empty"
	web    = "web"
	caller = "client"
	arena  = "arena"
	db     = "db"
	batch  = "batch"
)

var workloads = []string{empty, web, caller, arena, db, batch}

// spec gives a workload's spec with a new VERSION.
func (r *run) spec(name string) string {
	version := r.versions.Add(1)
	container, pod, top := `"image": "actor:lab"`, "", ""
	switch name {
	case empty:
		top = `"settings": {"replicas": 0}`
	case web:
		container = fmt.Sprintf(`"image": %q, "pull_secret": "login"`, r.images[int(version)%len(r.images)])
		top = `"settings": {"replicas": 3}`
	case caller:
		pod, top = `"connects": [{"workload": "web", "port": "http"}],`, `"kind": "daemon"`
	case arena:
		top = `"settings": {"pool": {"ready": 3, "max": 3}}`
	case db:
		container += `, "mounts": [{"volume": "data", "path": "/data"}]`
		pod, top = `"volumes": {"data": {"size_mib": 16}},`, `"stateful": true, "settings": {"replicas": 3}`
	case batch:
		top = `"kind": "job", "settings": {"retries": 2, "keep_runs": 2}`
	}
	return fmt.Sprintf(`{"name": %q, %s, "pod": {%s "policy": {}, %s, "containers": [{"name": "actor", %s, "args": ["ready"],
		"env": {"CLUSTER": %q, "VERSION": "%d"}, "limits": {"memory_mib": 64, "disk_mib": 16}}]}}`, name, top, pod, lab.ActorListens,
		container, r.scanner.cluster, version)
}

func (r *run) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// failOnViolation ends the run if an error is a violation. Any other is what a fault does to a call.
func (r *run) failOnViolation(err error) error {
	if violation, broken := errors.AsType[*lab.Violation](err); broken && r.ctx.Err() == nil {
		r.history.fault("%v", violation)
		r.fail(violation)
	}
	return err
}

func (r *run) hosts() map[string]*lab.Zero {
	hosts := map[string]*lab.Zero{"control": r.cluster.Zero}
	for _, n := range r.cluster.Nodes {
		hosts[n.Name] = n.Zero
	}
	return hosts
}

// nextTick lets a tick go by. It does what a service manager would, and ends the test after a violation.
func (r *run) nextTick() {
	r.t.Helper()
	time.Sleep(tick)
	_ = r.failOnViolation(r.scanner.scan())
	_ = r.failOnViolation(r.restartExited())
	r.must(context.Cause(r.ctx))
}

// restartExited starts what has exited, unless a fault holds it down.
func (r *run) restartExited() (err error) {
	for name, z := range r.hosts() {
		if r.restartBlocked[z] > 0 || !z.RestartIfEnded() {
			continue
		}
		r.history.note("zero starts again on %s", name)
		// Control may refuse to start on a full disk once its reserve is spent. An agent must never exit.
		if z != r.cluster.Zero && !r.killed[z] {
			err = noCrash.Broken("the agent of %s has exited by itself", name)
		}
		r.killed[z] = false
	}
	return err
}

// await waits until a check passes. If it never does, the invariant is broken.
func (r *run) await(invariant lab.Invariant, check func() error) {
	r.t.Helper()
	for deadline := time.Now().Add(awaitTimeout); ; {
		err := r.failOnViolation(check())
		if err != nil && time.Now().After(deadline) {
			_ = r.failOnViolation(invariant.Broken("after %v, %v", awaitTimeout, err))
		}
		r.nextTick()
		if err == nil {
			return
		}
		r.nextTick()
	}
}

// startWork starts every kind of work. Each ends once stopping is set, and then lowers the count.
func (r *run) startWork() (unfinished *atomic.Int64) {
	var group sync.WaitGroup
	unfinished = new(atomic.Int64)
	r.t.Cleanup(group.Wait)
	for i, w := range activities {
		unfinished.Add(1)
		group.Go(func() {
			defer unfinished.Add(-1)
			random, lastError := rand.New(rand.NewPCG(r.seed, uint64(i+1))), ""
			for !r.stopping.Load() && r.sleep(between(random, w.pause/2, w.pause*3/2)) {
				switch err := r.failOnViolation(w.step(r, random)); {
				case err == nil:
					r.progress[w.name].Add(1)
					lastError = ""
				case err.Error() != lastError && !errors.Is(err, errNothingToDo) && r.ctx.Err() == nil:
					lastError = err.Error()
					r.history.note("%s: %s", w.name, lastError)
				}
			}
		})
	}
	return unfinished
}

func (r *run) sleep(pause time.Duration) (running bool) {
	select {
	case <-r.ctx.Done():
	case <-time.After(pause):
	}
	return r.ctx.Err() == nil
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

// callContext bounds one call, since what it calls may be stopped.
func (r *run) callContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(r.ctx, 10*time.Second)
}

var stacks = regexp.MustCompile(`\ngoroutine \d+ .*\]:\n`)

// crashes looks for the stacks that a Go program prints as it dies.
func (r *run) crashes() error {
	for name, z := range r.hosts() {
		log := z.Output()
		if at := stacks.FindStringIndex(log); at != nil {
			return noCrash.Broken("on %s:\n%s", name, log[max(0, at[0]-500):min(len(log), at[1]+2000)])
		}
	}
	return nil
}

var unitName = regexp.MustCompile(`[\w-]+\.(` + strings.Join(workloads, "|") + `|shop|once)\b`)

func (r *run) logFailure() {
	if !r.t.Failed() {
		return
	}
	r.t.Logf("history, with faults at the margin:\n%s", r.history.format(*historyLines, unitName.FindString(r.violation())))
	for name, z := range r.hosts() {
		log := strings.SplitAfter(z.Output(), "\n")
		r.t.Logf("the end of the log of %s:\n%s", name, strings.Join(log[max(0, len(log)-*historyLines/8):], ""))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	listed, _ := client.Get(ctx, r.control, api.ListWorkloads, client.At("default")) // control may be down
	for _, w := range listed.Workloads {
		r.t.Logf("%s: %s", w.Name, r.cluster.Describe(w.Name))
	}
	r.t.Logf("%s\nTo inject the same faults again: sudo make faults FAULTS='-seed %d -seeds 1 -faults %d'",
		cmp.Or(r.violation(), "the run has failed"), r.seed, r.faults()+len(kinds))
}

func (r *run) violation() string {
	if violation, broken := errors.AsType[*lab.Violation](context.Cause(r.ctx)); broken {
		return violation.Error()
	}
	return ""
}
