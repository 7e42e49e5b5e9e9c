package control_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
)

func changes(plan api.Plan) string {
	var lines []string
	for _, change := range plan.Changes {
		lines = append(lines, fmt.Sprintf("%s: %s > %s", change.Field, []byte(change.From), []byte(change.To)))
	}
	return strings.Join(lines, "\n")
}

func TestPlanWritesEveryDefaultAndChangesNothing(t *testing.T) {
	c := newCluster(t)
	c.setSecret("tls", "key")
	plan := must.Get(c.plan(workload{
		container: `"readiness": {"http": {"port": "http"}}, "env": {"KEY": {"secret": "tls"}, "RAW": "${X} {{y}}"}`,
		pod: `"listens": [{"name": "http", "port": 80}], "policy": {}, "on_config_change": {"action": "signal"},
			"files": {"conf": {"a.txt": {"text": ""}, "key": {"secret": "tls"}}}`,
	}))
	contains(t, changes(plan)+"\n", `spec_version:  > 1`, `namespace:  > "default"`, `kind:  > "service"`, `stateful:  > false`,
		`role:  > "main"`, "limits.cpu:  > 1\n", "memory_mib:  > 256", "processes:  > 4096", "disk_mib:  > 4096", "log_mib:  > 16",
		"stop.timeout_seconds:  > 10", "period_seconds:  > 5", "readiness.timeout_seconds:  > 2", "failure_threshold:  > 3",
		`http.path:  > "/"`,
		"reaper:  > false", `resolved.digest:  > "sha256:`, `resolved.command:  > ["/serve"]`, `resolved.user:  > "101"`,
		`stop_signal:  > "SIGTERM"`,
		"env.KEY.version:  > 1", `env.RAW:  > "${X} {{y}}"`, `conf["a.txt"].mode:  > "0444"`, `conf.key.mode:  > "0400"`,
		"conf.key.version:  > 1",
		`protocol:  > "tcp"`, "shm_mib:  > 64", `pod.restart:  > "always"`, `on_config_change.signal:  > "SIGHUP"`,
		"contract_version:  > 1",
		`ready_when:  > "signal"`, "replicas:  > 1\n", "max_surge:  > 1", "max_unavailable:  > 0", "stall_seconds:  > 300")
	c.refused(failure(client.Get(c.ctx, c.client, api.GetWorkload, in("web"))), api.NotFound)

	contains(t, changes(must.Get(c.plan(workload{top: `"kind": "cron_job"`, settings: `"schedule": "@daily"`}))),
		`pod.restart:  > "never"`, `time_zone:  > "UTC"`, `concurrency:  > "forbid"`, "retries:  > 0", "settings.timeout_seconds:  > 0",
		"keep_runs:  > 10")
	for _, top := range []string{`"kind": "daemon"`, `"stateful": true`} {
		contains(t, changes(must.Get(c.plan(workload{top: top}))), "max_surge:  > 0", "max_unavailable:  > 1")
	}
}

func TestPlanningAStoredSpecShowsNoChange(t *testing.T) {
	c := newCluster(t)
	c.setSecret("db", "one")
	c.deploy(workload{container: `"args": [], "env": {"DB": {"secret": "db"}}`, settings: `"replicas": 3`})
	c.push("web:1", "moved")
	c.setSecret("db", "two")

	plan := must.Get(c.planText("web", string(must.Get(json.Marshal(c.get("web").Spec)))))
	equal(t, "changes", changes(plan), "")
	equal(t, "effect", plan.Effect, api.Effect{Summary: "nothing changes"})
	contains(t, strings.Join(plan.Warnings, ""), "db is pinned to version 1, and its current version is 2")
	equal(t, "applied", must.Get(c.apply(plan)), api.Applied{Revision: 1, SettingsVersion: 1})

	fetched := c.get("web").Spec
	fetched.Pod.Containers[0].Image, fetched.Settings.Replicas = "other:2", nil
	digest := c.push("other:2", "other")
	plan = must.Get(c.planText("web", string(must.Get(json.Marshal(fetched)))))
	equal(t, "digest of a new image", plan.Spec.Pod.Containers[0].Resolved.Digest, digest)
	equal(t, "omitted replicas", *plan.Spec.Settings.Replicas, 3)
}

func TestTagMovedAndSecretRotatedAfterThePlan(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.setSecret("db", "planned")
	plan := must.Get(c.plan(workload{container: `"env": {"DB": {"secret": "db"}}`}))
	c.push("web:1", "moved")
	c.setSecret("db", "rotated")
	c.push("spare:1", "spare")
	must.Get(client.Get(c.ctx, c.client, api.DeleteImage, client.At().With("name", "spare:1"))) // collects
	must.Get(c.apply(plan))

	equal(t, "stored spec", string(must.Get(json.Marshal(c.get("web").Spec))), string(must.Get(json.Marshal(plan.Spec))))
	running := node.await(1)[0].revision
	digest := plan.Spec.Pod.Containers[0].Resolved.Digest
	equal(t, "digest", running.Pod.Containers[0].Resolved.Digest, digest)
	equal(t, "secret", string(running.Secrets[0].Value), "planned")
	equal(t, "pull", node.pull(digest), 200)
}

func TestFiftyWritersHaveOneWinner(t *testing.T) {
	c := newCluster(t)
	c.deploy(workload{})
	for _, race := range []struct {
		spec     func(int) workload
		conflict string
	}{
		{func(i int) workload { return workload{container: fmt.Sprintf(`"args": ["%d"]`, i)} }, "revision 2 and settings version 1"},
		{func(i int) workload {
			return workload{container: fmt.Sprintf(`"args": [%q]`, c.get("web").Spec.Pod.Containers[0].Args[0]),
				settings: fmt.Sprintf(`"replicas": %d`, i+2)}
		}, "revision 2 and settings version 2"},
	} {
		plans, errs := make([]api.Plan, 50), make([]error, 50)
		for i := range plans {
			plans[i] = must.Get(c.plan(race.spec(i)))
		}
		var writers sync.WaitGroup
		for i, plan := range plans {
			writers.Go(func() { _, errs[i] = c.apply(plan) })
		}
		writers.Wait()
		winner := slices.Index(errs, nil)
		for _, err := range slices.Delete(errs, winner, winner+1) {
			c.refused(err, api.Conflict, race.conflict)
		}
		equal(t, "stored spec", string(must.Get(json.Marshal(c.get("web").Spec))), string(must.Get(json.Marshal(plans[winner].Spec))))
	}
}

func TestPlanListsAllFaultsAtOnce(t *testing.T) {
	c := newCluster(t)
	c.setSecret("database", "x")
	c.setSecret("binary", "a\x00b")
	c.pushImage(image.Image{Name: "bare:1", Config: image.Config{User: "70000"}, Layers: []image.Layer{{"/a": {}}}})
	_, err := c.planText("web", `{"name": "web", "replicas": 2, "pod": {"containers": [
		{"name": "a", "image": "web:1", "env": {"A": {"secret": "databse"}, "B": {"secret": "database", "version": 7},
		 "C": {"secret": "binary"}},
		 "mounts": [{"path": "/x", "scratch": "none"}]},
		{"name": "b", "image": "Not An Image"}, {"name": "c", "image": "bare:1"}, {"name": "d", "image": "127.0.0.1:1/absent:1"}]}}`)
	c.refused(err, api.Invalid, `"field":"replicas"`, "mounts[0].scratch", "env.A", `did you mean`, "no version 7", "NUL",
		"containers[1].image", "containers[2].command", "containers[2].resolved.user", "cannot reach 127.0.0.1:1")
	equal(t, "faults", len(api.AsError(err).Details), 9)

	for _, text := range []string{"", "name: web", "[]", `{"name": "web"}`, `{"name": "web", "pod": {"containers": [null, {}]}}`,
		`{"name": "web", "pod": {"files": {"a": null}, "containers": [{"name": "a", "image": "web:1", "resolved": {"image": "web:1"}}]}}`} {
		c.refused(failure(c.planText("web", text)), api.Invalid)
	}
}

func TestWhatIsFixedForLifeCannotChange(t *testing.T) {
	c := newCluster(t)
	c.deploy(workload{})
	c.refused(failure(c.plan(workload{top: `"kind": "job"`})), api.Invalid, `"field":"kind"`, "zero delete web")
	c.refused(failure(c.plan(workload{top: `"stateful": true`})), api.Invalid, `"field":"stateful"`, "another name")
	c.refused(failure(c.planText("web", workload{name: "shop"}.String())), api.Invalid, `"field":"name"`, "new workload")
	c.refused(failure(c.plan(workload{top: `"namespace": "other"`})), api.Invalid, `"field":"namespace"`)

	job := must.Get(c.plan(workload{name: "other", top: `"kind": "job"`}))
	job.Spec.Name, job.ExpectedRevision, job.ExpectedSettingsVersion = "web", 1, 1
	c.refused(failure(c.apply(job)), api.Invalid, `"field":"spec.kind"`)
}

func TestApplyRefusesWhatWasNotPlannedOrIsGone(t *testing.T) {
	c := newCluster(t)
	c.setSecret("db", "x")
	w := workload{container: `"env": {"DB": {"secret": "db"}}`}
	unplanned, _ := spec.Decode([]byte(w.String()))
	c.refused(failure(c.apply(api.Plan{Spec: unplanned})), api.Invalid, "spec.pod.shm_mib", "containers[0].resolved", "env.DB.version",
		"plan the spec")

	plan := must.Get(c.plan(w))
	c.check(c.deleteSecret("db", ""))
	equal(t, "version of a secret made again", c.setSecret("db", "y").Version, 2)
	must.Get(client.Get(c.ctx, c.client, api.DeleteImage, client.At().With("name", "web:1")))
	c.refused(failure(c.apply(plan)), api.Invalid, "no version 1", "is gone")
}

func TestAnApplyNamesWhatItExpects(t *testing.T) {
	c := newCluster(t)
	plan := must.Get(c.plan(workload{}))
	bare := strings.NewReader(`{"spec": ` + string(must.Get(json.Marshal(plan.Spec))) + `}`)
	c.refused(failure(client.Send[api.Applied](c.ctx, c.client, api.ApplyWorkload.Endpoint, in("web"), bare)), api.Invalid,
		`"field":"expected_revision"`, `"field":"expected_settings_version"`)
	must.Get(c.apply(plan))
	c.refused(failure(c.apply(plan)), api.Conflict, "now at revision 1")
}

func TestRollbackIsANewRevisionAndLeavesSettings(t *testing.T) {
	c := newCluster(t)
	c.setSecret("db", "one")
	w := workload{container: `"env": {"DB": {"secret": "db"}}`}
	c.deploy(w)
	rollback := func(to api.Rollback) (api.Plan, error) {
		return client.Call(c.ctx, c.client, api.PlanRollback, in("web"), to)
	}
	c.refused(failure(rollback(api.Rollback{})), api.NotFound, "only one revision")
	c.push("web:1", "second")
	c.setSecret("db", "two")
	w.settings = `"replicas": 4`
	equal(t, "applied", c.deploy(w), api.Applied{Revision: 2, SettingsVersion: 2})

	c.check(c.deleteSecret("db", "1"))
	c.refused(failure(rollback(api.Rollback{})), api.Invalid, "--current-secrets")
	must.Get(client.Get(c.ctx, c.client, api.DeleteImage, client.At().With("name", "web:1"))) // revisions still hold their images
	equal(t, "rolled back", must.Get(c.apply(must.Get(rollback(api.Rollback{CurrentSecrets: true})))),
		api.Applied{Revision: 3, SettingsVersion: 2})
	equal(t, "the same again", must.Get(c.apply(must.Get(rollback(api.Rollback{Revision: 3})))).Revision, 4)
	equal(t, "replicas", *c.get("web").Spec.Settings.Replicas, 4)

	revisions := must.Get(client.Get(c.ctx, c.client, api.ListRevisions, in("web"))).Revisions
	equal(t, "revisions", len(revisions), 4)
	equal(t, "changed", fmt.Sprint(revisions[1].Changed), "[pod.containers[0].env.DB.version pod.containers[0].resolved.digest]")
	equal(t, "author", revisions[2].CreatedBy, "admin")
	equal(t, "origin", revisions[2].RolledBackFrom, 1)
	first := must.Get(client.Get(c.ctx, c.client, api.GetRevision, in("web", "1"))).Pod.Containers[0]
	equal(t, "kept pin", first.Env["DB"].From.Version, 1)
	equal(t, "digest", c.get("web").Spec.Pod.Containers[0].Resolved.Digest, first.Resolved.Digest)
	c.refused(failure(client.Get(c.ctx, c.client, api.GetRevision, in("web", "9"))), api.NotFound, "1 to 4")

	against := func(revision, other string) (api.Revision, error) {
		return client.Get(c.ctx, c.client, api.GetRevision, in("web", revision).With("against", other))
	}
	differences := must.Get(against("1", "2")).Differences
	equal(t, "differences", len(differences), 2)
	equal(t, "the first", fmt.Sprintf("%s %s %s", differences[0].ItemField, differences[0].From, differences[0].To), "env.DB.version 2 1")
	equal(t, "differences of a copy", len(must.Get(against("4", "3")).Differences), 0)
	c.refused(failure(against("1", "9")), api.NotFound, "1 to 4")
	c.refused(failure(against("1", "0")), api.Invalid)
}

func TestARollbackCannotNameAFalseSource(t *testing.T) {
	c := newCluster(t)
	c.deploy(workload{})
	plan := must.Get(c.plan(workload{container: `"args": ["other"]`}))
	plan.RolledBackFrom = 1
	c.refused(failure(c.apply(plan)), api.Invalid, `"field":"rolled_back_from"`, "not revision 1's")
}

func TestCountersNeverGoBack(t *testing.T) {
	c := newCluster(t)
	c.deploy(workload{})
	stale := must.Get(c.plan(workload{container: `"args": ["stale"]`}))
	c.remove("web")
	c.stop()
	c.start()
	c.refused(failure(c.apply(stale)), api.Conflict, "does not exist")
	equal(t, "made again", c.deploy(workload{}), api.Applied{Revision: 2, SettingsVersion: 2})
	c.refused(failure(c.apply(stale)), api.Conflict, "revision 2")
	equal(t, "revisions", len(must.Get(client.Get(c.ctx, c.client, api.ListRevisions, in("web"))).Revisions), 1)
}

func TestPlanSaysWhetherPodsFit(t *testing.T) {
	c := newCluster(t)
	reason := func(w workload) string {
		fit := must.Get(c.plan(w)).Fit
		equal(t, "fits", fit.Fits, fit.Reason == "")
		return fit.Reason
	}
	contains(t, reason(workload{}), "no node has joined")
	c.addNode("a")
	contains(t, reason(workload{container: `"limits": {"memory_mib": 5000}`}), "5000 MiB", "4096 MiB in all", "limits.memory_mib")
	contains(t, reason(workload{settings: `"replicas": 17`}), "16 of the 17")
	contains(t, reason(workload{container: `"limits": {"memory_mib": 8}`, settings: `"replicas": 101`}), "100 of the 101")
	contains(t, reason(workload{settings: `"nodes": {"disk": "ssd"}`}), "disk=ssd")
	equal(t, "CPU is not reserved", reason(workload{container: `"limits": {"cpu": 64}`, settings: `"replicas": 16`}), "")

	c.deploy(workload{settings: `"replicas": 16`})
	c.await("web", api.WorkloadReady)
	contains(t, reason(workload{container: `"args": ["new"]`}), "max_unavailable")
	equal(t, "without surge", reason(workload{container: `"args": ["new"]`, settings: `"rollout": {"max_unavailable": 1}`}), "")
	c.pushImage(image.Image{Name: "web:1", Architecture: "arm64", Config: image.Config{Cmd: []string{"/a"}},
		Layers: []image.Layer{{"/a": {}}}})
	contains(t, reason(workload{}), "built for arm64", "is amd64")
}

func TestRegistryImagesArePinnedAndAPushedNameWins(t *testing.T) {
	c := newCluster(t)
	built := must.Get(image.Build(image.Image{Name: "app:1", Config: image.Config{Cmd: []string{"/app"}},
		Layers: []image.Layer{{"/app": {}}}}))
	registry := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		for _, blob := range built.Blobs {
			if name := path.Base(r.URL.Path); name == blob.Digest.String() || name == "1" && blob.Digest == built.Root.Digest {
				_, _ = w.Write(blob.Content)
			}
		}
	}))
	certificate := must.Get(tls.LoadX509KeyPair(lab.RegistryCA(t), lab.RegistryCA(t)+".key"))
	registry.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	registry.StartTLS()
	defer registry.Close()
	host := registry.Listener.Addr().String()
	text := fmt.Sprintf(`{"name": "app", "pod": {"containers": [{"name": "a", "image": "%s/app:1", "pull_secret": "login"}]}}`, host)
	login := func(password string) {
		c.setSecret("login", fmt.Sprintf(`{"auths": {%q: {"username": "ci", "password": %q}}}`, host, password))
	}

	login("wrong")
	c.refused(failure(c.planText("app", text)), api.Invalid, "denied access")
	login("right")
	plan := must.Get(c.planText("app", text))
	resolved := plan.Spec.Pod.Containers[0].Resolved
	equal(t, "pins", fmt.Sprint(resolved.Repository, " ", resolved.Digest), fmt.Sprint(host, "/app ", built.Root.Digest))
	registry.Close()
	must.Get(c.apply(plan))
	c.refused(c.deleteSecret("login", "2"), api.Conflict)

	digest := c.push(host+"/app:1", "pushed")
	resolved = must.Get(c.planText("app", text)).Spec.Pod.Containers[0].Resolved
	equal(t, "pushed image", resolved.Repository+resolved.Digest, digest)
}
