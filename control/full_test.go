package control_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// newSmallCluster has its store on a disk that fill fills. That gives the file that it has made.
func newSmallCluster(t testing.TB) (c *cluster, fill func() string) {
	c = &cluster{TB: t, ctx: t.Context(), dir: t.TempDir()}
	c.check(unix.Mount("small", c.dir, "tmpfs", 0, "size=24m"))
	t.Cleanup(func() { c.check(unix.Unmount(c.dir, 0)) })
	c.start()
	c.push("web:1", "first")
	return c, func() string {
		file := filepath.Join(c.dir, rand.Text())
		contains(t, fmt.Sprint(os.WriteFile(file, make([]byte, 24<<20), 0o600)), "no space")
		return file
	}
}

// alterStore runs a statement on control's SQLite store, behind its back.
func (c *cluster) alterStore(statement string) {
	source := url.URL{Scheme: "file", Path: filepath.Join(c.dir, "zero.db"), RawQuery: "_pragma=busy_timeout(60000)"}
	database := must.Get(sql.Open("sqlite", source.String()))
	defer database.Close()
	must.Get(database.ExecContext(c.ctx, statement))
}

func TestControlStartsReadsAndDeletesOnAFullDisk(t *testing.T) {
	c, fill := newSmallCluster(t)
	c.addNode("a")
	c.deploy(workload{})
	c.await("web", api.WorkloadReady)
	c.setSecret("old", "x")

	fill()
	large := api.SecretValue{Value: []byte(strings.Repeat("x", 1<<20))}
	c.remove("web")
	fill()
	c.refused(failure(client.Call(c.ctx, c.client, api.PutSecret, in("large"), large)), api.Unavailable, "full")
	c.stop()

	fill()
	c.start()
	equal(t, "secrets", len(must.Get(client.Get(c.ctx, c.client, api.ListSecrets, in())).Secrets), 1)
	fill()
	c.check(c.deleteSecret("old", "1"))
}

func TestAFailedCommitDisconnectsNoNodeAndLosesNoReport(t *testing.T) {
	t.Run("full", func(t *testing.T) {
		c, fill := newSmallCluster(t)
		c.checkOutage(func() (mend func()) {
			c.check(os.Remove(filepath.Join(c.dir, "zero.db-reserve")))
			file := fill()
			return func() { c.check(os.Remove(file)) }
		})
	})
	t.Run("failing", func(t *testing.T) {
		c := newCluster(t)
		c.checkOutage(func() (mend func()) {
			c.alterStore(`CREATE TRIGGER broken BEFORE UPDATE ON leadership BEGIN SELECT RAISE(FAIL, 'broken'); END`)
			return func() { c.alterStore(`DROP TRIGGER broken`) }
		})
	})
}

// checkOutage has a node say several things, each only once, while the store takes no commit.
func (c *cluster) checkOutage(breakStore func() (mend func())) {
	node := c.addNode("a")
	c.deploy(workload{})
	c.await("web", api.WorkloadReady)
	served := node.await(1)[0]
	c.deploy(workload{name: "job", top: `"kind": "job"`, container: `"args": ["wait"]`})
	pods := node.await(2)
	run := pods[slices.IndexFunc(pods, func(p pod) bool { return p.Pod != served.Pod })]
	c.refused(failure(client.Call(c.ctx, c.client, api.CreateUnit, in("web"), api.NewUnit{Key: served.UnitKey})), api.Conflict)
	node.settle()
	latest := strconv.Itoa(must.Get(c.events("")).Latest)
	say := func(report link.Report) {
		node.send(report)
		node.settle() // which fails once the session has ended
	}

	mend := breakStore()
	c.refused(failure(client.Call(c.ctx, c.client, api.PutSecret, in("db"), api.SecretValue{})), api.Unavailable, "cannot write its store")
	node.end(run, link.Succeeded, 0)
	for i, event := range []unit.EventType{unit.EventBusy, unit.EventIdle, unit.EventBusy} {
		served.status.Lifecycle.Events = append(served.status.Lifecycle.Events, link.Event{Number: i + 1, Type: event, Time: time.Now()})
		say(link.Report{Pods: []link.PodStatus{served.status}})
	}
	node.store(1000, link.VolumeStatus{VolumeRef: link.VolumeRef{ID: "found", Namespace: "default", Name: "db.0.data"}, SizeMiB: 16})
	host := node.host
	host.MemoryMiB = 8192
	say(link.Report{Host: &host})
	say(link.Report{Network: &link.NetworkStatus{Denials: map[string][]link.Denial{served.Pod: {{Name: "example.test", Count: 3}}}}})
	say(link.Report{Network: &link.NetworkStatus{}})
	equal(c, "events that are shown and not stored", len(must.Get(c.events(latest)).Events), 0)
	equal(c, "the unit meanwhile", c.units("web")[0].State, api.UnitReady)

	mend()
	c.await("job", api.WorkloadSucceeded)
	node.settle()
	equal(c, "refused attempts", c.get("web").Status.Refused, 3)
	equal(c, "the pod", node.await(1)[0].Pod, served.Pod)
	node.disconnect()
	c.restartWith(control.Config{})
	var types []unit.EventType
	for _, event := range must.Get(c.events(latest)).Events {
		if event.Type != unit.EventLost {
			types = append(types, event.Type)
		}
	}
	equal(c, "events", fmt.Sprint(types), "[unit.busy unit.idle unit.busy]")
	contains(c, c.volumes(), "db.0.data.found")
	equal(c, "the node's memory", c.node("a").Host.MemoryMiB, 8192)
	equal(c, "secrets", len(must.Get(client.Get(c.ctx, c.client, api.ListSecrets, in())).Secrets), 0)
}
