package upgrade

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// The specs are as the last release takes them. They never gain a newer field.
const (
	actor = `"name": "main", "image": "actor:lab"`

	webSpec = `{"name": "web", "settings": {"replicas": 2}, "pod": {
		"containers": [
			{"name": "setup", "role": "init", "image": "actor:lab", "command": ["true"]},
			{` + actor + `, "env": {"VERSION": "%[1]d", "WORD": {"secret": "word"}},
				"readiness": {"http": {"port": "http"}}, "liveness": {"tcp": {"port": "http"}, "failure_threshold": 30},
				"mounts": [{"files": "conf", "path": "/conf"}, {"scratch": "cache", "path": "/cache"}]}],
		"files": {"conf": {"text": {"text": "file-%[1]d"}, "word": {"secret": "word"}}},
		"scratch": {"cache": {"size_mib": 16}},
		"listens": [{"name": "http", "port": 8080, "public": {"port": 8000}}],
		"connects": [{"workload": "db", "port": "http"}]}}`

	dbSpec = `{"name": "db", "stateful": true, "pod": {
		"containers": [{` + actor + `, "env": {"VERSION": "%d"}, "readiness": {"tcp": {"port": "http"}},
			"mounts": [{"volume": "data", "path": "/data"}]}],
		"volumes": {"data": {"size_mib": 16}}, ` + lab.ActorListens + `}}`

	arenaSpec = `{"name": "arena", "settings": {"pool": {"ready": 1, "max": 4}, "webhooks": [{"url": %q, "secret": "hook"}]},
		"pod": {"containers": [{` + actor + `, "args": ["ready"]}], "policy": {}, ` + lab.ActorListens + `}}`

	roomsSpec = `{"name": "rooms", "settings": {"replicas": 0},
		"pod": {"containers": [{` + actor + `, "args": ["ready"]}], "policy": {}, ` + lab.ActorListens + `}}`

	lobbySpec = `{"name": "lobby", "pod": {"containers": [{` + actor + `}], "principal": {"workloads": ["arena"]}}}`

	daemonSpec = `{"name": "collector", "kind": "daemon", "pod": {"containers": [{` + actor + `, "env": {"NODE": {"node": "name"}}}]}}`

	finishedJobSpec = `{"name": "migrate", "kind": "job", "pod": {"containers": [{` + actor + `, "command": ["echo", "migrated"]}]}}`

	runningJobSpec = `{"name": "batch", "kind": "job", "pod": {"containers": [{` + actor + `}], ` + lab.ActorListens + `}}`

	cronSpec = `{"name": "report", "kind": "cron_job", "settings": {"schedule": "0 0 1 %d *", "time_zone": "Europe/Berlin"},
		"pod": {"containers": [{` + actor + `, "command": ["echo", "reported"]}]}}`
)

const (
	webRevisions = 3
	hookKey      = "the webhook's key"
)

// released is what the last release made.
type released struct {
	// specs has the newest spec of each workload, and pinned the same as zero get printed it.
	specs, pinned map[string]string
	// tokens has each token's secret by its name.
	tokens     map[string]string
	allocation api.Allocation
	webhooks   *receiver
	// arenaEvents are the pool's events so far.
	arenaEvents []unit.Event
	// pods describes each workload's units, and processes lists the pods' main processes.
	pods      map[string]string
	processes []int
}

// populate has the last release run workloads of every kind, and store something of every kind.
func (c cluster) populate() released {
	made := released{
		specs: map[string]string{}, pinned: map[string]string{}, tokens: map[string]string{}, pods: map[string]string{},
		webhooks: startReceiver(c.t, c.Host, hookKey),
	}
	apply := func(name, spec string, flags ...string) {
		made.specs[name] = spec
		c.runWithInput(spec, append([]string{"apply", "-", "--yes"}, flags...)...)
	}
	c.runWithInput(string(lab.Archive(c.t, image.OCI, lab.Actor(c.t))), "image", "push", "-")
	c.runWithInput(hookKey, "secret", "set", "hook")
	c.run("namespace", "create", "staging")
	c.runWithInput("elsewhere", "secret", "set", "word", "-n", "staging")

	apply("db", fmt.Sprintf(dbSpec, 1))
	apply("arena", fmt.Sprintf(arenaSpec, made.webhooks.url))
	apply("rooms", roomsSpec)
	apply("lobby", lobbySpec)
	apply("collector", daemonSpec)
	apply("migrate", finishedJobSpec)
	apply("batch", runningJobSpec)
	apply("report", fmt.Sprintf(cronSpec, time.Now().AddDate(0, 6, 0).Month())) // so it is never due during the test
	for revision := 1; revision <= webRevisions; revision++ {
		c.runWithInput(fmt.Sprint("word-", revision), "secret", "set", "word")
		apply("web", fmt.Sprintf(webSpec, revision))
	}
	apply("db", fmt.Sprintf(dbSpec, 2), "--wait")
	for _, name := range []string{"first", "second"} {
		c.shell("db", "echo "+name+" >/data/note")
		c.run("volume", "snapshot", "db.0.data", name)
	}
	c.run("volume", "export", "db.0.data", c.file("volume.tar"), "--snapshot", "first")
	c.shell("db", "echo live >/data/note; echo logged by the release >/proc/1/fd/1")
	c.WaitLog("db", "0", "", "logged by the release")

	c.run("run", "report", "--wait")
	c.run("unit", "start", "rooms", "open", "--label", "mode=duel", "--user-data", `"room"`, "--wait")
	c.run("unit", "start", "rooms", "closed", "--wait")
	c.run("unit", "stop", "rooms", "closed", "--wait")
	c.WaitState("arena", api.WorkloadReady)
	made.allocation = c.allocate("match-1")

	made.tokens["admin2"] = c.run("token", "create", "admin2")
	made.tokens["matchmaker"] = c.run("token", "create", "matchmaker", "--principal", "default/lobby")
	made.tokens["revoked"] = c.run("token", "create", "revoked")
	c.run("token", "revoke", "revoked")

	for _, name := range []string{"web", "rooms", "lobby", "collector"} {
		c.WaitState(name, api.WorkloadReady)
	}
	c.WaitState("migrate", api.WorkloadSucceeded)
	c.WaitUnit("batch", "to run", func(u api.Unit) bool { return u.State == api.UnitReady })
	c.WaitWorkload("arena", "to refill", func(w api.Workload) bool { return w.Status.State == api.WorkloadReady && w.Status.Units == 2 })
	for _, u := range c.Units("web") {
		c.run("exec", "web", "--unit", u.Key, "--", "sh", "-ec", "echo layer >/tmp/note; echo scratch >/cache/note")
	}

	c.runWithInput(strings.Replace(made.specs["collector"], "NODE", "HOST", 1), "plan", "-", "--out", c.file("collector.plan"))
	c.run("backup", "create", c.file("zero.backup"))
	for name := range made.specs {
		made.pinned[name], made.pods[name] = c.run("get", name), c.describePods(name)
	}
	made.arenaEvents, made.processes = c.Events("arena"), c.podProcesses()
	return made
}

func (c cluster) allocate(idempotencyKey string) (allocation api.Allocation) {
	c.t.Helper()
	printed := c.run("allocate", "arena", "--idempotency-key", idempotencyKey, "--user-data", `"match"`, "--wait", "--json")
	must.Do(c.t, json.Unmarshal([]byte(printed), &allocation))
	return allocation
}

// describePods has all that changes when a pod is replaced, a container restarts or a run is repeated.
func (c cluster) describePods(workload string) string {
	var lines []string
	for _, u := range c.Units(workload) {
		line := fmt.Sprintf("unit %s (%s): %s, revision %d, pod %s at %s", u.Key, u.ID, u.State, u.Revision, u.Pod, u.Address)
		for _, container := range u.Containers {
			line += fmt.Sprintf(", %s started at %d with %d restarts", container.Name, container.StartedAt.UnixMilli(), container.Restarts)
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (c cluster) podProcesses() (pids []int) {
	for _, process := range c.node.PodProcesses() {
		if process.Args[0] == "/actor" {
			pids = append(pids, process.PID)
		}
	}
	return pids
}
