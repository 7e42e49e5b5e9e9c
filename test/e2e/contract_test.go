package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// startActors is start, with actor:lab too.
func startActors(t *testing.T, flags ...string) *lab.Zero {
	z := start(t, flags...)
	z.Push(lab.Actor(t))
	return z
}

// actors is the spec of Actors with one argument. Each version is another revision.
func actors(name, argument string, version int, settings string, more ...string) string {
	container := fmt.Sprintf(`{"name": "actor", "image": "actor:lab", "args": [%s], "env": {"VERSION": "%d"}, `+
		`"limits": {"memory_mib": 32}}`, argument, version)
	return with(workload(name, container, append(more, `"policy": {}`, lab.ActorListens)...), `"settings": {`+settings+`}`)
}

func allocate(z *lab.Zero, name string, request api.NewAllocation) api.Allocation {
	request.WaitSeconds = 60
	return lab.Call(z, api.Allocate, lab.At(name), request)
}

func refusedAs[T any](t *testing.T, code api.Code) func(T, error) {
	return func(_ T, err error) {
		t.Helper()
		if !api.Is(err, code) {
			t.Errorf("got %v, want a refusal as %s", err, code)
		}
	}
}

func inState(state api.UnitState) func(api.Unit) bool {
	return func(u api.Unit) bool { return u.State == state }
}

// eventSummary gives a unit's events in a few words each, having held the whole log to the contract.
func eventSummary(t *testing.T, z *lab.Zero, name, unitID string) string {
	t.Helper()
	var words []string
	events := z.Events(name)
	for i, event := range events {
		text, _ := json.Marshal(event)
		if err := unit.Validate(unit.Version, "event", text); err != nil || event.Sequence != events[0].Sequence+i {
			t.Errorf("event %d of the log is %s: %v", i, text, err)
		}
		word := strings.TrimPrefix(string(event.Type), "unit.")
		if slices.Contains([]unit.EventType{unit.EventReleased, unit.EventDraining, unit.EventStopped}, event.Type) {
			word += ":" + event.Data.Reason
		}
		if event.UnitID == unitID {
			words = append(words, word)
		}
	}
	return strings.Join(words, " ")
}

func TestEveryVariableFileAndSignal(t *testing.T) {
	z := startActors(t)
	plain := serve(z, "plain", workload("plain", shell("c", stay)))[0]
	equal(t, "without a policy", output(t, z, "plain", plain, `env | grep -c 'ZAROZ\|MEMORY_LIMIT' || true; test ! -e /zaroz`), "0")

	for way, signal := range map[string]func(*testing.T, api.Unit, unit.Signal, string){
		"file": func(t *testing.T, u api.Unit, signal unit.Signal, value string) {
			execToExit(z.For(t), "file", u, "actor", fmt.Sprintf("printf %q >/zaroz/signals/%s", value, signal))
		},
		"socket": func(t *testing.T, u api.Unit, signal unit.Signal, value string) {
			member := map[unit.Signal]string{unit.Accepting: "accepting", unit.Release: "generation"}[signal]
			if value != "" {
				value = fmt.Sprintf(`{%q: %s}`, member, value)
			}
			z.For(t).Eventually(func() error {
				_, err := z.Socket(t.Context(), u, http.MethodPost, "/signals/"+string(signal), value)
				if signal == unit.Shutdown {
					return nil // the process may be gone before it has passed the answer on
				}
				return err
			})
		},
	} {
		t.Run(way, func(t *testing.T) {
			z := z.For(t)
			z.Apply(actors(way, "", 1, `"pool": {"ready": 1, "max": 1}`))
			u := z.WaitUnit(way, "to wait for its signal", func(u api.Unit) bool { return strings.Contains(u.Reason, "ready signal") })
			await := func(what string, met func(api.Unit) bool) { z.WaitKey(way, u.Key, what, met) }
			none := func() {
				t.Helper()
				refusedAs[api.Allocation](t,
					api.Exhausted)(client.Call(t.Context(), z.Client, api.Allocate, lab.At(way), api.NewAllocation{}))
			}
			read := func(name string) string {
				text := output(t, z, way, u, "cat /zaroz/"+name+".json")
				if err := unit.Validate(unit.Version, name, []byte(text)); err != nil {
					t.Errorf("%s.json: %v", name, err)
				}
				return text
			}
			var identity unit.Identity
			if err := json.Unmarshal([]byte(read("unit")), &identity); err != nil {
				t.Fatal(err)
			}
			equal(t, "the variables",
				output(t, z, way, u, `env | grep 'ZAROZ\|MEMORY_LIMIT' | sort | xargs; `+
					`! touch /zaroz/state.json && ! ls /zaroz/signals && test ! -e /zaroz/credentials`), fmt.Sprintf(
					"MEMORY_LIMIT_MIB=32 ZAROZ_CONTRACT_VERSION=1 ZAROZ_DIR=/zaroz ZAROZ_PRIVATE_NAME=%[1]s.%[2]s "+
						"ZAROZ_PROJECT_ID=%[3]s ZAROZ_REGION=local ZAROZ_SERVICE_INSTANCE_ID=%[4]s ZAROZ_UNIT_ID=%[5]s "+
						"ZAROZ_UNIT_KEY=%[1]s ZAROZ_WORKLOAD=%[2]s",
					u.Key, way, identity.ProjectID, identity.ServiceInstanceID, u.ID))
			contains(t, read("contract"), `"version":1`)
			equal(t, "the first files", read("user-data")+read("allocation")+read("state"), `nullnull{"draining":false}`)
			none()

			signal(t, u, unit.Ready, "")
			await("ready", inState(api.UnitReady))
			signal(t, u, unit.Accepting, "false")
			await("not accepting", func(u api.Unit) bool { return !u.Accepting })
			none()
			signal(t, u, unit.Accepting, "")
			signal(t, u, unit.Busy, "")
			await("busy", func(u api.Unit) bool { return u.Accepting && u.Busy })
			none()
			signal(t, u, unit.Idle, "")
			await("idle", func(u api.Unit) bool { return !u.Busy })

			lab.Call(z, api.UpdateUnit, lab.At(way, u.Key),
				api.UnitChange{Labels: api.LabelChanges{"own": new("yes")}, UserData: jsontext.Value(`"own"`)})
			z.WaitShown(u, "to have its own data", func(s unit.SignalResponse) bool { return string(s.UserData) == `"own"` })
			held := allocate(z, way, api.NewAllocation{
				Selector: api.Selector{Labels: map[string]string{"own": "yes"}, Region: "local"},
				Labels:   map[string]string{"match": "7"}, UserData: jsontext.Value(`{"seed": 12345678901234567890}`),
			})
			contains(t, read("allocation")+read("user-data")+read("unit"), held.ID, `"generation":1`, `{"seed":12345678901234567890}`,
				`"labels":{"match":"7","own":"yes"}`)
			signal(t, u, unit.Ready, "")
			refusedAs[unit.SignalResponse](t, api.Conflict)(z.Socket(t.Context(), u, http.MethodPost, "/signals/release", "2"))
			none()
			signal(t, u, unit.Release, "1")
			await("released", func(u api.Unit) bool { return u.Allocation == nil })
			contains(t, read("allocation")+read("user-data")+read("unit"), `null"own"`, `"labels":{"own":"yes"}`)

			equal(t, "generation", allocate(z, way, api.NewAllocation{}).Generation, 2)
			signal(t, u, unit.Shutdown, "")
			z.WaitUnits(way, "to have replaced its unit", func(units []api.Unit) bool { return len(units) == 1 && units[0].ID != u.ID })
			equal(t, "events", eventSummary(t, z, way, u.ID),
				"created started ready accepting_changed accepting_changed busy idle updated allocated released:release "+
					"allocated released:shutdown draining:shutdown unready exited stopped:shutdown deleted")
		})
	}
}

func TestWhatAPodDoesInItsDirectoryHarmsNoOther(t *testing.T) {
	z := startActors(t)
	calm := serve(z, "calm", actors("calm", `"ready"`, 1, ""))[0]
	z.Apply(with(workload("wild", shell("c", `cd /zaroz/signals
		ln -s /etc/passwd accepting; mkfifo release; ln -s /zaroz/state.json ready; mkdir -p shutdown/a/b
		! dd if=/dev/zero of=huge bs=1M count=64; rm huge
		i=0; while touch many$i 2>/dev/null; do i=$((i+1)); done; rm many0 many1 many2; echo made $i
		while [ ! -e /tmp/enough ]; do : >busy; : >idle; done
		rm ready; : >ready; `+stay, `"limits": {"cpu": 0.2}`), `"policy": {}`), `"settings": {"drain_timeout_seconds": 0}`))
	wild := z.WaitUnit("wild", "to run", func(u api.Unit) bool { return strings.Contains(u.Reason, "ready signal") })
	contains(t, z.WaitLog("wild", wild.Key, "", "made "), "No space left")
	agent := z.PID(lab.Agent)
	for range 5 {
		held := allocate(z, "calm", api.NewAllocation{})
		output(t, z, "calm", calm, fmt.Sprintf("echo %d >/zaroz/signals/release", held.Generation))
	}
	now := z.Units("wild")[0]
	equal(t, "the wild pod, whose links and FIFO are no signals", fmt.Sprint(now.State, now.Accepting, now.Pod),
		fmt.Sprint(api.UnitStarting, true, wild.Pod))
	output(t, z, "wild", wild, "touch /tmp/enough")
	z.WaitKey("wild", wild.Key, "ready after its flood", inState(api.UnitReady))
	z.Delete("wild")
	equal(t, "the agent", z.PID(lab.Agent), agent)
}

func TestKeyedUnitsStartStopAndIdle(t *testing.T) {
	z := startActors(t)
	const settings = `"replicas": 0, "stop_after_idle_seconds": 1`
	serve(z, "box", actors("box", `"ready"`, 1, settings))
	cli := func(args string) string { return succeeds(t, z, strings.Fields(args)...) }
	contains(t, cli(`unit start box bob --wait`), "Unit bob is ready")
	contains(t, cli(`unit stop box bob --wait`), "Unit bob is stopped")
	nothing := z.Resources()

	cli(`unit start box alice --label plan=free --label trial=yes --user-data {"a":1} --wait`)
	first := z.WaitKey("box", "alice", "ready", inState(api.UnitReady))
	contains(t, z.CLI("allocate", "box").Stderr, "has no unit to allocate")
	cli("unit update box alice --label plan=paid --remove-label trial")
	z.WaitShown(first, "to be relabelled", func(s unit.SignalResponse) bool { return fmt.Sprint(s.Unit.Labels) == "map[plan:paid]" })
	z.Signal(first, unit.Idle, "")
	contains(t, z.WaitKey("box", "alice", "stopped", inState(api.UnitStopped)).Reason, "idle")
	z.WaitClean(nothing)

	z.Apply(actors("box", `"ready"`, 2, settings))
	equal(t, "status", z.Workload("box").Status, api.Status{State: api.WorkloadReady, Units: 2, Stopped: 2})
	again := lab.Call(z, api.StartUnit, lab.At("box", "alice"), api.UnitStart{WaitSeconds: 60})
	equal(t, "after a start", fmt.Sprint(again.State, again.ID, again.Revision, again.Pod == first.Pod),
		fmt.Sprint(api.UnitReady, first.ID, 2, false))
	contains(t, cli("unit show box alice"), "plan=paid", `{"a":1}`)
	equal(t, "user data", output(t, z, "box", again, "cat /zaroz/user-data.json; touch /zaroz/signals/busy"), `{"a":1}`)

	contains(t, cli("unit stop box alice"), "draining")
	z.WaitKey("box", "alice", "waiting", func(u api.Unit) bool { return strings.Contains(u.Reason, "while it is busy") })
	cli("unit delete box alice --yes --wait --drain-timeout 0s")
	equal(t, "events", eventSummary(t, z, "box", first.ID), "created started ready updated idle draining:idle unready exited stopped:idle "+
		"started ready busy draining:stop draining:stop unready exited idle stopped:stop deleted")
	contains(t, cli("events box --after 1"), "alice  unit.deleted")
}

func TestADrainWaitsForProtectedUnitsThroughRestarts(t *testing.T) {
	z := startActors(t)
	const settings = `"pool": {"ready": 1, "max": 4}`
	serve(z, "arena", actors("arena", `"ready"`, 1, settings))
	match := allocate(z, "arena", api.NewAllocation{}).Unit
	worker := z.WaitUnit("arena", "to refill", func(u api.Unit) bool { return u.State == api.UnitReady && u.ID != match.ID })
	z.Signal(worker, unit.Busy, "")

	z.Apply(actors("arena", `"ready"`, 2, settings))
	z.WaitWorkload("arena", "to be rolled out", func(w api.Workload) bool {
		return w.Status.State == api.WorkloadReady && w.Status.Protected == 2
	})
	told := z.WaitShown(match, "to be told", func(s unit.SignalResponse) bool { return s.State.Draining }).State
	equal(t, "reason", told.Reason, "rollout")

	resume := killAndKeepDown(t, z, lab.Agent, lab.Dev)
	z.Kill(lab.Control)
	resume()
	proveAlive(z, "after-restarts")
	equal(t, "state.json", z.Signal(match, unit.Idle, "").State, told)
	z.Signal(worker, unit.Busy, "")

	lapsing := allocate(z, "arena", api.NewAllocation{TTLSeconds: 1})
	equal(t, "the revision that is allocated", lapsing.Unit.Revision, 2)
	z.Eventually(func() error {
		if said := eventSummary(t, z, "arena", lapsing.Unit.ID); !strings.Contains(said, "allocated released:ttl") {
			return fmt.Errorf("its events are %s", said)
		}
		return nil
	})

	execToExit(z, "arena", worker, "actor", "touch /zaroz/signals/idle")
	lab.Call(z, api.StopUnit, lab.At("arena", match.Key), api.UnitStop{DrainTimeoutSeconds: new(1)})
	z.WaitUnits("arena", "to have only new units", func(units []api.Unit) bool {
		return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.Revision == 1 })
	})
	equal(t, "the busy unit", eventSummary(t, z, "arena", worker.ID),
		"created started ready busy draining:rollout idle unready exited stopped:rollout deleted")
	equal(t, "the allocated unit", eventSummary(t, z, "arena", match.ID),
		"created started ready allocated draining:rollout idle draining:rollout unready exited released:stop stopped:rollout deleted")
}

const printToken = "cat /zaroz/credentials/token"

// startPrincipal runs a lobby that may manage an arena, and gives a way to call the API from it.
func startPrincipal(t *testing.T, flags ...string) (z *lab.Zero, lobby api.Unit, call func(path, options string) string) {
	z = startActors(t, flags...)
	serve(z, "arena", actors("arena", `"ready"`, 1, ""))
	lobby = serve(z, "lobby", workload("lobby", shell("c", stay, `"user": "nobody"`), `"principal": {"workloads": ["arena"]}`))[0]
	return z, lobby, func(path, options string) string {
		return output(t, z, "lobby", lobby,
			fmt.Sprintf(`wget -qO- --header "Authorization: Bearer $(%s)" %s $ZAROZ_API_URL%s 2>&1 || true`, printToken, options, path))
	}
}

func TestAPrincipalsTokenIsReplacedByOneThatWorks(t *testing.T) {
	z, lobby, call := startPrincipal(t, "--pod-token-life", "9s")
	first := output(t, z, "lobby", lobby, printToken)
	z.Eventually(func() error { // a stall may outlast any one token
		if output(t, z, "lobby", lobby, printToken) == first {
			return fmt.Errorf("the token is not replaced")
		}
		if got := call("/v1/namespaces/default/workloads/arena/units", ""); !strings.Contains(got, `"units"`) {
			return fmt.Errorf("the new token gets %s", got)
		}
		return nil
	})
}

func TestAPrincipalManagesItsWorkloadsAndNothingElse(t *testing.T) {
	z, lobby, call := startPrincipal(t)
	const workloads = "/v1/namespaces/default/workloads/"
	contains(t, call(workloads+"arena/allocations", "--post-data {}"), `"generation":1`)
	contains(t, call(workloads+"arena/units/events", ""), "unit.allocated")
	for _, path := range []string{workloads + "arena", workloads + "lobby/units", "/v1/namespaces/default/secrets", "/v1/tokens"} {
		contains(t, call(path, ""), "403")
	}
	contains(t, output(t, z, "lobby", lobby, "wget -qO- $ZAROZ_API_URL"+workloads+"arena/units 2>&1 || true"), "401")

	inside := output(t, z, "lobby", lobby, printToken)
	outside := strings.TrimSpace(z.CLI("token", "create", "outside", "--principal", "default/lobby").Stdout)
	list := func(bearer, name string) (api.Units, error) {
		return client.Get(t.Context(), z.Client, api.ListUnits, lab.At(name).WithHeader("Authorization", "Bearer "+bearer))
	}
	if _, err := list(outside, "arena"); err != nil {
		t.Error(err)
	}
	refusedAs[api.Units](t, api.Forbidden)(list(outside, "lobby"))
	z.Delete("lobby")
	refusedAs[api.Units](t, api.Unauthorized)(list(inside, "arena"))
	refusedAs[api.Units](t, api.Unauthorized)(list(outside, "arena"))
}
