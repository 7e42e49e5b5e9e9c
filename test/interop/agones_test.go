//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// programLayer has one of this machine's programs on its PATH, with its libraries.
func programLayer(t *testing.T, name string) image.Layer {
	program, err := exec.LookPath(name)
	must.Do(t, err)
	program = must.Get(filepath.EvalSymlinks(program))
	layer := image.Layer{"/usr/local/bin/" + filepath.Base(name): {Link: program}}
	libraries := regexp.MustCompile(`/\S+`).FindAllString(string(must.Get(exec.Command("ldd", program).Output())), -1)
	for _, file := range append(libraries, program) {
		layer[filepath.Clean(file)] = image.File{From: must.Get(filepath.EvalSymlinks(file)), Mode: 0o755}
	}
	return layer
}

// agonesExample is the first block of a language in the manual's page.
func agonesExample(t *testing.T, language string) string {
	_, rest, _ := strings.Cut(string(must.Get(os.ReadFile(lab.Path(t, "docs/agones.md")))), "```"+language+"\n")
	block, _, _ := strings.Cut(rest, "```")
	return block
}

// gameServer is a unit of the workload arena.
type gameServer struct {
	api.Unit
	t   *testing.T
	z   *lab.Zero
	pod *lab.Pod
}

func (g gameServer) expect(what, got string, want ...string) {
	g.t.Helper()
	for _, part := range want {
		if !strings.Contains(got, part) {
			g.t.Fatalf("%s: want %s in %s", what, part, got)
		}
	}
}

// shows waits until the API's JSON of the unit has some parts, and lacks those that start with !.
func (g gameServer) shows(parts ...string) (shown api.Unit) {
	g.t.Helper()
	return g.z.WaitKey("arena", g.Key, fmt.Sprint("show ", parts), func(u api.Unit) bool {
		text := string(must.Get(json.Marshal(u, json.Deterministic(true))))
		return u.Pod == g.Pod && !slices.ContainsFunc(parts, func(part string) bool {
			part, absent := strings.CutPrefix(part, "!")
			return strings.Contains(text, part) == absent
		})
	})
}

func (g gameServer) awaitRelease(reason string) {
	g.t.Helper()
	g.z.Eventually(func() error {
		if !slices.ContainsFunc(g.z.Events("arena"), func(e unit.Event) bool {
			return e.UnitID == g.ID && e.Type == unit.EventReleased && e.Data.Reason == reason
		}) {
			return fmt.Errorf("no allocation of %s has ended by %s", g.Key, reason)
		}
		return nil
	})
}

func (g gameServer) awaitGone() {
	g.t.Helper()
	g.z.WaitUnits("arena", "to lose the pod of "+g.Key, func(units []api.Unit) bool {
		return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.Pod == g.Pod })
	})
}

// sdk calls a method of the SDK for Node.js, and gives its result as JSON, or its error.
func (g gameServer) sdk(method, arguments string, want ...string) string {
	g.t.Helper()
	_, answer, err := g.pod.Act(g.t.Context(), http.MethodPost, "/"+method, "["+arguments+"]")
	must.Do(g.t, err)
	if len(want) == 0 && strings.HasPrefix(string(answer), "error") {
		g.t.Fatalf("%s(%s): %s", method, arguments, answer)
	}
	g.expect(method+"("+arguments+")", string(answer), want...)
	return string(answer)
}

func (g gameServer) returns(method, arguments, want string) {
	g.t.Helper()
	if got := g.sdk(method, arguments); got != want {
		g.t.Fatalf("%s(%s) gives %s, and not %s", method, arguments, got, want)
	}
}

// watches waits until the latest state of the server's watch has some parts.
func (g gameServer) watches(parts ...string) {
	g.t.Helper()
	g.z.Eventually(func() error {
		all := g.sdk("watched", "")
		last := all[max(0, strings.LastIndex(all, `{"objectMeta"`)):]
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(last, part) }) {
			return fmt.Errorf("want %q in %s", parts, last)
		}
		return nil
	})
}

func stopAgent(t *testing.T, z *lab.Zero) (restart func()) {
	dev := z.PID(lab.Dev)
	lab.Signal(t, dev, syscall.SIGSTOP)
	z.Kill(lab.Agent)
	return func() { lab.Signal(t, dev, syscall.SIGCONT) }
}

func TestAgonesSDKDrivesAConvertedFleet(t *testing.T) {
	t.Parallel()
	z := lab.Start(t, lab.Options{})
	server := image.Layer{"/game/server.cjs": {From: lab.Path(t, "test/interop/testdata/agones-server.cjs")}}
	for path, file := range must.Get(image.Dir(lab.Path(t, "test/interop/node_modules"))) {
		server[filepath.Join("/game/node_modules", path)] = file
	}
	arena := lab.Busybox(t).With("arena:1.4", programLayer(t, nodeProgram(t)), server)
	arena.Config.Cmd, arena.Config.User = []string{"node", "/game/server.cjs"}, "www-data"
	z.Push(arena)

	// The manual's Fleet, with quicker health checks.
	fleet, out := filepath.Join(z.Host.Dir, "fleet.yaml"), filepath.Join(z.Host.Dir, "arena")
	quicker := strings.NewReplacer("initialDelaySeconds: 10", "initialDelaySeconds: 6", "periodSeconds: 5", "periodSeconds: 1")
	must.Do(t, os.WriteFile(fleet, []byte(quicker.Replace(agonesExample(t, "yaml"))), 0o644))
	cli := func(args ...string) string {
		t.Helper()
		result := z.CLI(args...)
		if result.Code != 0 {
			t.Fatalf("zero %q: %+v", args, result)
		}
		return result.Stdout
	}
	cli("convert", fleet, "--out", out)
	cli("apply", out, "--yes")
	var servers []gameServer
	for _, u := range z.WaitUnits("arena", "to run two servers", func(units []api.Unit) bool {
		starting := func(u api.Unit) bool { return len(u.Containers) == 0 || !u.Containers[0].Ready }
		return len(units) == 2 && !slices.ContainsFunc(units, starting)
	}) {
		z.WaitLog("arena", u.Key, "", "serving")
		servers = append(servers, gameServer{u, t, z, z.Pod(u)})
	}
	g, other := servers[0], servers[1]

	g.sdk("getGameServer", "", `"name":"arena-`+g.Key+`"`, `"namespace":"default"`, `"uid":"`+g.ID+`"`, `"state":"Scheduled"`,
		`["agones.dev/fleet","arena"]`, `["mode","duel"]`,
		`"disabled":false,"periodSeconds":1,"failureThreshold":3,"initialDelaySeconds":6`,
		fmt.Sprintf(`"address":%q`, g.Ports[0].Host), fmt.Sprintf(`{"name":"game","port":%d}`, g.Ports[0].Port), `"type":"ExternalIP"`,
		`["rooms",{"count":1,"capacity":10}]`, `["players",{"capacity":4,"valuesList":[]}]`)
	g.sdk("ready", "")
	g.shows(`"state":"ready"`)
	g.watches(`"state":"Ready"`)

	g.sdk("setLabel", `"map", "dust"`)
	g.sdk("setAnnotation", `"note", "größer <b>als</b> 100%"`)
	g.shows(`"agones.dev/sdk-map":"dust"`, `"agones.dev/sdk-note":"größer <b>als</b> 100%"`)
	g.sdk("setLabel", `"größe", "1"`, `error 3: invalid label key "größe"`)
	g.sdk("alpha.playerConnect", `"ada"`, "error 12: PlayerConnect belongs to Agones' alpha")

	g.sdk("beta.incrementCounter", `"rooms", 6`)
	g.sdk("beta.decrementCounter", `"rooms", 2`)
	g.returns("beta.getCounterCount", `"rooms"`, "5")
	g.sdk("beta.incrementCounter", `"rooms", 6`, "error 11: out of range")
	g.sdk("beta.setCounterCapacity", `"rooms", 3`)
	g.shows(`"rooms":{"count":3,"capacity":3}`)
	g.sdk("beta.setCounterCount", `"rooms", 0`)
	g.returns("beta.getCounterCapacity", `"rooms"`, "3")
	g.sdk("beta.getCounterCount", `"absent"`, "error 5: counter not found")
	g.sdk("beta.appendListValue", `"players", "cy"`)
	g.sdk("beta.appendListValue", `"players", "dee"`)
	g.sdk("beta.appendListValue", `"players", "cy"`, "error 6: already exists")
	g.sdk("beta.deleteListValue", `"players", "cy"`)
	g.sdk("beta.deleteListValue", `"players", "cy"`, "error 5: not found")
	g.sdk("beta.setListCapacity", `"players", 5`)
	g.returns("beta.getListCapacity", `"players"`, "5")
	g.returns("beta.listContains", `"players", "dee"`, "true")
	g.returns("beta.getListLength", `"players"`, "1")
	g.shows(`"rooms":{"count":0,"capacity":3}`, `"players":{"values":["dee"],"capacity":5}`)

	// A caller's allocation, which Ready ends.
	g.expect("zero allocate", cli("allocate", "arena", "--user-data", `{"map": "harbour", "bots": 2}`), fmt.Sprint(g.Ports[0].Port))
	g.sdk("getGameServer", "", `"state":"Allocated"`, `["map","harbour"]`, `["bots","2"]`, "agones.dev/last-allocated")
	g.watches(`"state":"Allocated"`, `["map","harbour"]`)
	g.sdk("ready", "")
	g.shows(`"state":"ready"`, `!"allocation"`)
	g.awaitRelease(unit.ReasonRelease)

	// The manual's take, and a second caller who joins. Ready leaves what they took.
	first := lab.Call(z, api.Allocate, lab.At("arena"), must.Get(api.Decode[api.NewAllocation]([]byte(agonesExample(t, "json")))))
	second := lab.Call(z, api.Allocate, lab.At("arena"), api.NewAllocation{
		Take: unit.Take{"players": {Values: []string{"eve"}}}, UserData: []byte(`{"team": "red"}`),
	})
	if first.Unit.ID != g.ID || second.ID != first.ID {
		t.Fatalf("the callers got %+v and %+v", first, second)
	}
	g.watches(`["team","red"]`, `["map","harbour"]`, `["dee","ada","bob","eve"]`)
	g.sdk("ready", "")
	g.returns("beta.getListValues", `"players"`, `["dee","ada","bob","eve"]`)
	g.shows(`!"allocation"`)

	g.sdk("reserve", "2")
	g.shows(`"busy":true`)
	if refused := z.CLI("allocate", "arena"); refused.Code == 0 {
		t.Errorf("a reserved server was allocated: %+v", refused)
	}
	g.shows(`"state":"ready"`, `!"busy":true`)
	g.expect("the watch", g.sdk("watched", ""), `"state":"Reserved"`)
	g.sdk("reserve", "0")
	g.sdk("allocate", "")
	g.sdk("getGameServer", "", `"state":"Allocated"`)
	g.shows(`"self":true`, `!"busy":true`)
	other.sdk("allocate", "") // with no Ready before it
	other.shows(`"self":true`, `"state":"ready"`)
	backfill := lab.Call(z, api.Allocate, lab.At("arena"), api.NewAllocation{Take: unit.Take{"players": {Values: []string{"fay", "gil"}}}})
	if !backfill.Self || backfill.Unit.ID != other.ID {
		t.Fatalf("a caller did not join the server that had allocated itself and had room: %+v", backfill)
	}

	// Reads go on while the agent is away, a change waits for it, and no stream ends.
	restart := stopAgent(t, z)
	g.sdk("getGameServer", "", `"state":"Allocated"`)
	changed := make(chan []byte)
	go func() {
		_, answer, _ := g.pod.Act(t.Context(), http.MethodPost, "/beta.incrementCounter", `["rooms", 1]`)
		changed <- answer
	}()
	g.returns("beta.getCounterCount", `"rooms"`, "0")
	restart()
	g.expect("a change while the agent was away", string(<-changed), "null")
	g.shows(`"rooms":{"count":1,"capacity":3}`, `"self":true`, `"agones.dev/sdk-map":"dust"`)
	g.watches(`["rooms",{"count":1,"capacity":3}]`)

	// One server stops pinging. The other outlasts it only if its old stream still reaches the new agent.
	other.sdk("stopPings", "")
	other.awaitRelease(unit.ReasonUnhealthy)
	other.awaitGone()
	g.expect("its log", cli("logs", "arena", "--unit", other.Key), "stopped as Unhealthy")
	g.returns("streamErrors", "", "[]")

	cli("unit", "stop", "arena", g.Key)
	g.watches(`"state":"Allocated"`, `["zaroz/draining","stop"]`, `"deletionTimestamp":0`)
	_, _, _ = g.pod.Act(t.Context(), http.MethodPost, "/shutdown", "[]") // the stop signal may come before the answer
	g.awaitRelease(unit.ReasonShutdown)
	g.z.WaitKey("arena", g.Key, "stopped", func(u api.Unit) bool { return u.State == api.UnitStopped })
	g.expect("its log", cli("logs", "arena", "--unit", g.Key), "stopped as Shutdown")
}

// curl calls the REST API from the pod. Its answer ends with the status.
func (g gameServer) curl(method, path, body string, want ...string) {
	g.t.Helper()
	command := []string{"sh", "-c", `curl -sS -w ' %{http_code}' "$@" "http://localhost:$AGONES_SDK_HTTP_PORT$0"`, path, "-X", method}
	if body != "" {
		command = append(command, "-H", "Content-Type: application/json", "-d", body)
	}
	result := g.z.Exec("arena", g.Key, "", command...)
	if len(want) == 0 {
		want = []string{"{} 200"}
	}
	g.expect(method+" "+path, result.Stdout+result.Stderr, want...)
}

func TestCurlDrivesAgonesRESTAPI(t *testing.T) {
	t.Parallel()
	z := lab.Start(t, lab.Options{})
	z.Push(lab.Busybox(t).With("curl:lab", programLayer(t, "curl")))
	const watch = `{"name": %q, "role": "sidecar", "image": "curl:lab", "reaper": true, "command": ["curl", "-sSN", %s]}`
	z.Apply(`{"name": "arena", "pod": {"containers": [` +
		fmt.Sprintf(watch, "lines", `"http://127.0.0.1:9358/watch/gameserver"`) + "," +
		fmt.Sprintf(watch, "socket", `"-o", "/tmp/frames", "-H", "Connection: Upgrade", "-H", "Upgrade: websocket", "-H", "Origin: game",
			"-H", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==", "-H", "Sec-WebSocket-Version: 13", "http://[::1]:9358/watch/gameserver"`) +
		`, {"name": "server", "image": "curl:lab", "reaper": true, "command": ["sleep", "1000"]}],
		"policy": {"agones": true, "counters": {"rooms": {"count": 1, "capacity": 10}}, "lists": {"players": {"capacity": 3}}}}}`)
	u := z.WaitUnit("arena", "to run", func(u api.Unit) bool { return len(u.Containers) == 3 && u.Containers[2].Ready })
	g := gameServer{Unit: u, t: t, z: z}
	watches := func(want string) {
		t.Helper()
		z.WaitLog("arena", g.Key, "lines", want)
		z.Eventually(func() error {
			if frames := z.Exec("arena", g.Key, "socket", "cat", "/tmp/frames").Stdout; !strings.Contains(frames, want) {
				return fmt.Errorf("want %s in the WebSocket's %q", want, frames)
			}
			return nil
		})
	}
	watches(`{"result":{"object_meta":{"name":"arena-` + g.Key)
	g.curl("GET", "/gameserver", "", `"generation":"1"`, `"deletion_timestamp":"0"`, `"disabled":true`, `"state":"Scheduled"`,
		`"ports":[],"players":null,"counters":{"rooms":{"count":"1","capacity":"10"}},"lists":{"players":{"capacity":"3","values":[]}}`)
	g.curl("POST", "/health", "{}")
	g.curl("POST", "/health", "", " 400")
	g.curl("POST", "/ready", "{}")
	g.shows(`"state":"ready"`)
	watches(`"state":"Ready"`)
	g.curl("PUT", "/metadata/label", `{"key": "map", "value": "dust", "later": 1}`)
	g.curl("PUT", "/metadata/annotation", `{"key": "note", "value": "a b"}`)
	g.curl("PUT", "/metadata/label", `{"key": "map", "value": "a b"}`, `{"code":3,"message":"invalid label value`, " 400")
	g.curl("PUT", "/metadata/label", `{"key": `, `{"code":3,`, " 400")
	g.shows(`"agones.dev/sdk-map":"dust"`, `"agones.dev/sdk-note":"a b"`)
	g.curl("POST", "/alpha/player/connect", `{"playerID": "ada"}`, "/alpha/player/connect belongs to Agones' alpha", " 501")

	g.curl("GET", "/v1beta1/counters/rooms", "", `{"name":"rooms","count":"1","capacity":"10"} 200`)
	g.curl("PATCH", "/v1beta1/counters/rooms", `{"count": "5", "capacity": 11}`, `{"name":"rooms","count":"5","capacity":"11"} 200`)
	g.curl("PATCH", "/counters/rooms", `{"countDiff": "-1", "count": null}`, `"count":"4"`)
	g.curl("PATCH", "/v1beta1/counters/rooms", `{"countDiff": -5}`, `{"code":11,`, " 400")
	g.curl("GET", "/v1beta1/counters/absent", "", `{"code":5,`, " 404")
	g.curl("PATCH", "/v1beta1/lists/players", `{"capacity": "4", "values": ["a", "b", "a"]}`, `"capacity":"4","values":["a","b"]} 200`)
	g.curl("POST", "/v1beta1/lists/players:addValue", `{"value": "c"}`, `"values":["a","b","c"]} 200`)
	g.curl("POST", "/v1beta1/lists/players:addValue", `{"value": "c"}`, `{"code":6,`, " 409")
	g.curl("POST", "/v1beta1/lists/players:removeValue", `{"value": "a"}`, `"values":["b","c"]} 200`)
	g.curl("PATCH", "/v1beta1/lists/players?updateMask=capacity", `{"capacity": 1, "values": []}`, `"capacity":"1","values":["b"]} 200`)
	g.curl("POST", "/v1beta1/lists/players:addValue", `{"value": "d"}`, `{"code":11,`, " 400")
	g.curl("GET", "/lists/players", "", `{"name":"players","capacity":"1","values":["b"]} 200`)
	g.shows(`"rooms":{"count":4,"capacity":11}`, `"players":{"values":["b"],"capacity":1}`)

	g.curl("POST", "/allocate", "{}")
	g.shows(`"self":true`)
	watches(`"state":"Allocated"`)
	stopAgent(t, z)()
	z.Eventually(func() error {
		if result := z.CLI("exec", "arena", "--", "true"); result.Code != 0 {
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
	g.curl("POST", "/reserve", `{"seconds": "600"}`)
	watches(`"state":"Reserved"`)
	for _, c := range g.shows(`"busy":true`, `!"allocation"`).Containers {
		if c.Restarts > 0 {
			t.Errorf("the watch of %s has ended: %+v", c.Name, c.LastExit)
		}
	}
	g.curl("POST", "/ready", "{}")
	g.shows(`!"busy":true`)
	z.CLI("exec", "arena", "--", "curl", "-d", "{}", "http://localhost:9358/shutdown") // the stop may come before the answer
	g.awaitGone()
}
