package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
)

const (
	pool       = "pool"
	steadyRate = 200
	matchData  = `{"map":"harbour","players":["ada","bo","cy","di"]}`
)

// An allocator gives a function with which the caller of a number makes one durable allocation, which is then released.
type allocator interface {
	prepareAllocations() func(caller int) error
}

func (z *zeroSide) deployActors(args, settings string) {
	z.zero.Push(lab.Actor(z.t))
	z.zero.Apply(fmt.Sprintf(`{"name": %q, "settings": {%s}, "pod": {"policy": {}, %s,
		"containers": [{"name": "actor", "image": "actor:lab", "args": [%s], "limits": {"memory_mib": 32}}]}}`,
		pool, settings, lab.ActorListens, args))
}

func (z *zeroSide) allocate(waitSeconds int) (api.Allocation, error) {
	return z.allocateWith(z.zero.Client, waitSeconds)
}

func (z *zeroSide) allocateWith(control *client.Client, waitSeconds int) (api.Allocation, error) {
	return client.Call(z.t.ctx, control, api.Allocate, lab.At(pool).WithHeader(api.IdempotencyHeader, rand.Text()),
		api.NewAllocation{UserData: jsontext.Value(matchData), WaitSeconds: waitSeconds})
}

func (z *zeroSide) prepareAllocations() func(int) error {
	z.deployActors(`"release"`, fmt.Sprintf(`"pool": {"ready": %d, "max": %[1]d}`, z.t.Pool))
	z.zero.WaitState(pool, api.WorkloadReady)
	return func(int) error {
		_, err := z.allocate(30)
		return err
	}
}

const serverDefinition = `{"metadata": {"name": "servers.example.com"}, "spec": {"group": "example.com", "scope": "Namespaced",
	"names": {"plural": "servers", "kind": "Server"}, "versions": [{"name": "v1", "served": true, "storage": true,
	"schema": {"openAPIV3Schema": {"type": "object", "properties": {"data": {"type": "object",
	"properties": {"allocation": {"type": "string"}, "match": {"type": "string"}}}}}}}]}}`

// prepareAllocations uses a custom resource, which is what a game server is to Agones.
func (k *kubernetesSide) prepareAllocations() func(int) error {
	const path = "/apis/example.com/v1/namespaces/default/servers"
	_, err := k.call(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", serverDefinition)
	k.t.must(err)
	lab.Eventually(k.t, func() error {
		_, err := k.call(http.MethodGet, path, "")
		return err
	})
	return k.prepareUpdates(path, `"apiVersion": "example.com/v1", "kind": "Server"`)
}

// prepareUpdates allocates with one conditional update and releases with another, since Zero's side stores both too.
// Each caller has an object of its own, so that no update ever conflicts.
func (k *kubernetesSide) prepareUpdates(path, kind string) func(int) error {
	versions := make([]string, k.t.Pool)
	write := func(method, path string, caller int, allocation, match string) error {
		answer, err := k.call(method, path,
			fmt.Sprintf(`{%s, "metadata": {"name": "server-%d", "resourceVersion": %q}, "data": {"allocation": %q, "match": %q}}`,
				kind, caller, versions[caller], allocation, match))
		var stored pod
		if err == nil {
			err = json.Unmarshal([]byte(answer), &stored)
		}
		versions[caller] = stored.Metadata.ResourceVersion
		return err
	}
	k.t.parallel(workers, 0, k.t.Pool, func(caller int) error { return write(http.MethodPost, path, caller, "", "") })
	return func(caller int) error {
		object := fmt.Sprintf("%s/server-%d", path, caller)
		if err := write(http.MethodPut, object, caller, rand.Text(), matchData); err != nil {
			return err
		}
		return write(http.MethodPut, object, caller, "", "")
	}
}

func allocations(t *trial) {
	allocationRate(t, "allocate", t.side.(allocator).prepareAllocations())
	if k, ok := t.side.(*kubernetesSide); ok {
		allocationRate(t, "update-builtin",
			k.prepareUpdates("/api/v1/namespaces/default/configmaps", `"apiVersion": "v1", "kind": "ConfigMap"`))
	}
}

func allocationRate(t *trial, row string, allocate func(caller int) error) {
	t.burstRate(allocate, 5) // opens the connections
	for range t.rounds {
		t.rest()
		t.record(row, t.burstRate(allocate, t.Claims/t.Pool))
	}
}

// burstRate has every caller make some allocations, and gives how many were made a second.
func (t *trial) burstRate(allocate func(caller int) error, each int) float64 {
	each = max(1, each)
	return float64(each*t.Pool) * 1000 / milliseconds(func() {
		t.parallel(t.Pool, 0, t.Pool, func(caller int) (err error) {
			for i := 0; i < each && err == nil; i++ {
				err = allocate(caller)
			}
			return err
		})
	})
}

func steady(t *trial) { t.steadily("allocate", t.side.(allocator).prepareAllocations()) }

// steadily sends requests on a schedule, whatever has become of the earlier ones, and times each from when it was due.
func (t *trial) steadily(row string, allocate func(caller int) error) {
	t.parallel(t.Pool, 0, 4*t.Pool, allocate)
	for range t.rounds {
		t.rest()
		took, start := make([]float64, max(100, t.Claims/5)), time.Now()
		t.parallel(t.Pool, 0, len(took), func(i int) error {
			due := start.Add(time.Duration(i+1) * time.Second / steadyRate)
			time.Sleep(time.Until(due))
			err := allocate(i)
			took[i] = time.Since(due).Seconds() * 1000
			return err
		})
		slices.Sort(took)
		t.record(row+"-p50", median(took))
		t.record(row+"-p99", took[len(took)*99/100])
	}
}

// mostRoles is how many a token may have.
const mostRoles = 64

// roleCheck allocates with the token that is quickest to check and with the slowest in turn, so that the machine's speed falls on both.
func roleCheck(t *trial) {
	z := t.side.(*zeroSide)
	z.prepareAllocations()
	var roles []api.NamespaceRole
	for i := range mostRoles - 1 {
		namespace := lab.Call(z.zero, api.CreateNamespace, client.At(), api.NewNamespace{Name: fmt.Sprint("a-team-", i)})
		roles = append(roles, api.NamespaceRole{Role: api.Operator, Namespace: namespace.Name})
	}
	roles = append(roles, api.NamespaceRole{Role: api.Operator, Namespace: spec.DefaultNamespace})
	admin := z.zero.ClientOf(z.zero.ConfigFor("quickest", api.NamespaceRole{Role: api.Admin}))
	operator := z.zero.ClientOf(z.zero.ConfigFor("slowest", roles...))
	allocate := func(control *client.Client) float64 {
		time.Sleep(time.Second / steadyRate) // for the last unit's release to be over
		return milliseconds(func() {
			_, err := z.allocateWith(control, 30)
			t.must(err)
		})
	}
	for range t.rounds {
		t.rest()
		var quickest, slowest []float64
		for range max(50, t.Claims/20) {
			quickest, slowest = append(quickest, allocate(admin)), append(slowest, allocate(operator))
		}
		t.record("role-admin", median(quickest))
		t.record("role-operator", median(slowest))
		t.record("role-cost", median(slowest)/median(quickest))
	}
}

func readiness(t *trial) {
	z := t.side.(*zeroSide)
	z.deployActors("", `"pool": {"ready": 1, "max": 1}`)
	for last := ""; len(t.measured["ready"][zero]) < 5*t.rounds; {
		actor := z.zero.WaitUnit(pool, "to wait for its signal", func(u api.Unit) bool {
			return u.Pod != last && strings.Contains(u.Reason, "ready signal")
		})
		t.must(t.awaitAnswer(actor.Address))
		for range 10 {
			var err error
			t.record("refusal", milliseconds(func() { _, err = z.allocate(0) }))
			if !api.Is(err, api.Exhausted) {
				t.Fatalf("an empty pool answered %v", err)
			}
		}
		allocated := make(chan error)
		go func() {
			_, err := z.allocate(30)
			allocated <- err
		}()
		time.Sleep(100 * time.Millisecond) // for the request to be waiting, and the start to be over
		t.record("ready", milliseconds(func() {
			z.zero.Signal(actor, "ready", "")
			t.must(<-allocated)
		}))
		last = lab.Call(z.zero, api.ReleaseUnit, lab.At(pool, actor.Key), api.UnitRelease{}).Pod
	}
}

// stopped starts units of a workload that has many stopped ones, in turn with new units of one that has none.
func stopped(t *trial) {
	z := t.side.(*zeroSide)
	const fresh = "fresh"
	z.deployActors(`"ready"`, `"replicas": 0`)
	bare := z.zero.Workload(pool).Spec
	bare.Name = fresh
	t.must(z.planAndApply(bare))
	serve := func(name, key string) float64 {
		took := milliseconds(func() {
			t.must(t.awaitAnswer(lab.Call(z.zero, api.StartUnit, lab.At(name, key), api.UnitStart{WaitSeconds: 60}).Address))
		})
		lab.Call(z.zero, api.StopUnit, lab.At(name, key), api.UnitStop{WaitSeconds: 60})
		return took
	}
	serve(pool, "again")
	t.rest()
	before, memory := z.zero.Resources(), t.nodeMiB()
	t.parallel(t.Pool, 1, t.Stored, func(i int) error {
		_, err := client.Call(t.ctx, z.zero.Client, api.CreateUnit, lab.At(pool),
			api.NewUnit{Key: fmt.Sprint("u", i), UserData: jsontext.Value(matchData), Stopped: true})
		return err
	})
	t.rest()
	z.zero.WaitClean(before)
	t.record("stopped-memory", t.nodeMiB()/memory)
	var again, anew []float64
	for i := range 5 * t.rounds {
		again, anew = append(again, serve(pool, "again")), append(anew, serve(fresh, fmt.Sprint("u", i)))
		t.record("start-stopped", again[i])
		t.record("start-new", anew[i])
	}
	t.record("start-ratio", median(again)/median(anew))
}

// nodeMiB is the memory of all but control.
func (t *trial) nodeMiB() float64 {
	control := t.side.(*zeroSide).zero.PID(lab.Control)
	return t.memoryMiB(func(p lab.Process) bool { return p.PID != control })
}
