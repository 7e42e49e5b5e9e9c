package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/client"
	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// seated is actors, with counters and lists.
func seated(version int, policy, settings string) string {
	return strings.Replace(actors("arena", `"ready"`, version, settings), `"policy": {}`, `"policy": {`+policy+`}`, 1)
}

func TestCallersShareAServerThatPublishesItsOwnState(t *testing.T) {
	z := startActors(t)
	// The sidecar outlives the crash until the test lets it go.
	const sidecar = `{"name": "replay", "role": "sidecar", "image": "actor:lab", "command": ["sh", "-c",
		"trap '' TERM; until [ -e /dev/shm/done ]; do sleep 0.05; done"], "stop": {"timeout_seconds": 120}, "limits": {"memory_mib": 32}}, `
	serve(z, "arena", strings.Replace(seated(1, `"counters": {"players": {"capacity": 4}}, "lists": {"names": {"capacity": 4}}`,
		`"pool": {"ready": 1, "max": 1}`), `{"name": "actor"`, sidecar+`{"name": "actor"`, 1))
	cli := func(code int, want string, args ...string) {
		t.Helper()
		result := z.CLI(args...)
		if text := result.Stdout + result.Stderr; result.Code != code || !strings.Contains(text, want) {
			t.Fatalf("zero %q: want %d and %q, got %d: %s", args, code, want, result.Code, text)
		}
	}
	cli(0, "Allocated unit", "allocate", "arena", "--take", "players=1", "--take-value", "names=ada", "--label", "tier=free",
		"--user-data", `"match"`, "--wait")
	server := z.Units("arena")[0]
	shown := z.Signal(server, unit.SetLabels, `{"labels": {"map": "dust", "tier": "paid"}, "annotations": {"note": "a=b"}}`)
	equal(t, "its labels", fmt.Sprint(shown.Unit.Labels, shown.Unit.Annotations), "map[map:dust tier:free] map[note:a=b]")
	server = z.WaitKey("arena", server.Key, "its label", func(u api.Unit) bool { return u.Labels["map"] == "dust" })
	equal(t, "at control", fmt.Sprint(server.Labels, server.PublishedLabels), "map[map:dust tier:free] [map]")

	cli(1, "no unit to allocate", "allocate", "arena")
	cli(1, "no unit to allocate", "allocate", "arena", "--take", "players=1", "--selector", "tier=paid")
	cli(1, "no unit to allocate", "allocate", "arena", "--take", "players=1", "--count", "players=2..")
	cli(1, "no unit to allocate", "allocate", "arena", "--take-value", "names=ada")
	cli(1, `"names" is a list, not a counter`, "allocate", "arena", "--take", "names=1")
	cli(1, "only a request with take", "allocate", "arena", "--allocated")
	cli(0, "Joined unit", "allocate", "arena", "--take", "players=1", "--room", "names=..2",
		"--or", `{"labels": {"map": "dust"}, "contains": {"names": "ada"}}`)
	for _, take := range []string{`{"players": 0}`, `{"players": -1}`, `{"names": []}`, `{"names": ["a", "a"]}`, `{"players": "1"}`} {
		refusedAs[api.Allocation](t, api.Invalid)(client.Send[api.Allocation](t.Context(), z.Client, api.Allocate.Endpoint, lab.At("arena"),
			strings.NewReader(`{"take": `+take+`}`)))
	}

	join := func() (joined api.Allocation) {
		z.Eventually(func() (err error) {
			joined, err = client.Call(t.Context(), z.Client, api.Allocate, lab.At("arena").WithHeader(api.IdempotencyHeader, "bo"),
				api.NewAllocation{Take: unit.Take{"players": {Count: 2}}, UserData: jsontext.Value(`"bo"`)})
			return err
		})
		return joined
	}
	joined := join()
	z.Kill(lab.Agent)
	z.Kill(lab.Control)
	equal(t, "the caller of a repeated key", join().CallerID, joined.CallerID)
	shown = z.WaitShown(server, "its agent", func(unit.SignalResponse) bool { return true })
	last := shown.Counters.Callers[2]
	equal(t, "after the restarts", fmt.Sprint(shown.Counters.Counts, last.ID == joined.CallerID, last.UserData, shown.UserData),
		`{map[players:{4 4}] map[names:{[ada] 4}]} true "bo" "match"`)
	cli(0, "counter players: 4 of 4", "unit", "show", "arena", server.Key)
	refusedAs[unit.SignalResponse](t, api.Conflict)(z.Socket(t.Context(), server, http.MethodPost, "/signals/release",
		`{"generation": 1, "if_empty": "players"}`))
	refusedAs[unit.SignalResponse](t, api.Invalid)(z.Socket(t.Context(), server, http.MethodPost, "/signals/counters",
		`{"players": {"add": -1}}`))

	addTenEach(t, z, server.Key)
	cli(1, "does not have the version", "unit", "update", "arena", server.Key, "--label", "a=b", "--if-match", joined.Unit.Version)

	_, _, _ = z.Act(t.Context(), server, http.MethodPost, "/crash", "") // it dies before it answers
	z.WaitKey("arena", server.Key, "no allocation", func(u api.Unit) bool { return u.Allocation == nil })
	files := z.CLI("exec", "arena", "--unit", server.Key, "--container", "replay", "--", "sh", "-c", "cat /zaroz/*.json")
	contains(t, files.Stdout+files.Stderr, `{"id":"`+joined.ID, `"match"`, `"reason":"crash"`, `"user_data":"bo"`)
	z.CLI("exec", "arena", "--unit", server.Key, "--container", "replay", "--", "touch", "/dev/shm/done")
	contains(t, eventSummary(t, z, "arena", server.ID), "allocated joined joined", "released:crash")
}

// addTenEach has four writers each add 10 to a label.
func addTenEach(t *testing.T, z *lab.Zero, key string) {
	var writers errgroup.Group
	for range 4 {
		writers.Go(func() error {
			for added := 0; added < 10; {
				before, err := client.Get(t.Context(), z.Client, api.GetUnit, lab.At("arena", key))
				if err != nil {
					return err
				}
				sum, _ := strconv.Atoi(before.Labels["sum"]) // it starts absent
				_, err = client.Call(t.Context(), z.Client, api.UpdateUnit,
					lab.At("arena", key).WithHeader(api.IfMatchHeader, strconv.Quote(before.Version)),
					api.UnitChange{Labels: api.LabelChanges{"sum": new(strconv.Itoa(sum + 1))}})
				if err == nil {
					added++
				} else if !api.Is(err, api.Changed) {
					return err
				}
			}
			return nil
		})
	}
	if err := writers.Wait(); err != nil {
		t.Fatal(err)
	}
	equal(t, "the sum", z.Units("arena")[0].Labels["sum"], "40")
}

func TestTheSDKCountsTheSeatsOfALocalUnit(t *testing.T) {
	l := newLaptop(t)
	l.expect(1, "a counter has this name", "local", "--counter", "a=1", "--list", "a=1", "--", "true")
	program := l.local("--counter", "players=3", "--list", "names=2", "--", "sleep", "1000")
	t.Setenv("ZAROZ_DIR", l.path(".zaroz"))
	self, err := sdk.Open()
	l.must(err)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Timeout)
	defer cancel()
	state := func(state sdk.State, err error) sdk.State {
		l.must(err)
		return state
	}
	state(self.Ready(ctx))
	l.expect(0, "Allocated", "allocate", "--take", "players=2")
	l.expect(1, "has no room", "allocate", "--take", "players=2")
	l.expect(1, "allocated already", "allocate")
	l.expect(0, "Joined", "allocate", "--take", "players=1", "--take-value", "names=bo", "--user-data", "7")
	callers, err := self.AwaitCallers(ctx, 1)
	l.must(err)
	equal(t, "the second caller", fmt.Sprint(len(callers), slices.Max(callers[0].Take["names"].Values), callers[0].UserData), "1bo7")
	_, err = self.Add(ctx, "players", 1)
	equal(t, "a seat too many", sdk.Rule(err), unit.RuleRange)
	_, err = self.ReleaseIfEmpty(ctx, 1, "players")
	equal(t, "an early release", sdk.Rule(err), unit.RuleRange)
	equal(t, "its label", state(self.SetLabel(ctx, "map", "dust")).Unit.Labels["map"], "dust")
	state(self.Add(ctx, "players", -3))
	equal(t, "after the release", fmt.Sprint(*state(self.ReleaseIfEmpty(ctx, 1, "players")).Counters),
		"{{map[players:{0 3}] map[names:{[] 2}]} []}")
	l.expect(0, "Draining", "drain")
	l.ends(program, 143)
}
