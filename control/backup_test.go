package control_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/control/backup"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/restore"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab"
)

func (c *cluster) backUp() []byte {
	body := must.Get(c.client.Open(c.ctx, api.CreateBackup.Endpoint, client.At(), nil))
	defer body.Close()
	return must.Get(io.ReadAll(body))
}

func (c *cluster) restore(backup []byte, config control.Config) error {
	file := filepath.Join(c.TempDir(), "backup")
	c.check(os.WriteFile(file, backup, 0o600))
	return failure(control.Restore(c.ctx, config, file))
}

// started says why control does not start, if it does not.
func started(ctx context.Context, config control.Config) string {
	config.FetchKey = client.FetchKey
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	config.Ready = cancel
	if err := control.Run(ctx, config); err != nil {
		return err.Error()
	}
	return "it started"
}

func TestARestoreIsRefusedRatherThanLosingAnything(t *testing.T) {
	c, other := newCluster(t), newCluster(t)
	c.setSecret("db", "not-in-the-backup")
	backup, key := c.backUp(), filepath.Join(c.dir, "secrets.key")
	for _, hidden := range [][]byte{[]byte("not-in-the-backup"), []byte("PRIVATE KEY"), []byte(c.config.Token),
		bytes.Split(must.Get(os.ReadFile(key)), []byte("\n"))[1]} {
		equal(t, "sight of "+string(hidden), bytes.Contains(backup, hidden), false)
	}
	config := control.Config{Dir: filepath.Join(t.TempDir(), "new"), KeyFile: key}
	contains(t, c.restore(backup, control.Config{Dir: config.Dir}).Error(), "does not hold the secrets' key")
	contains(t, c.restore(backup, control.Config{Dir: config.Dir, KeyFile: filepath.Join(other.dir, "secrets.key")}).Error(),
		"needs another key")
	contains(t, c.restore([]byte("words"), config).Error(), "not a backup")
	contains(t, c.restore(bytes.Replace(backup, []byte(`"format":1`), []byte(`"format":2`), 1), config).Error(), "has format 2")
	contains(t, c.restore(bytes.Replace(backup, []byte(`"name":"db"`), []byte(`"name":"dc"`), 1), config).Error(), "damaged")
	for _, length := range []int{1024, len(backup) / 2, len(backup) - 2048} {
		contains(t, c.restore(backup[:length], config).Error(), "cut short")
	}
	_, err := os.Stat(config.Dir)
	equal(t, "a refused restore has left nothing", os.IsNotExist(err), true)
	contains(t, c.restore(backup, control.Config{Dir: c.dir}).Error(), "another control service")
	c.stop()
	contains(t, c.restore(backup, control.Config{Dir: c.dir}).Error(), "overwrites nothing")

	// This is what a restore leaves when it is killed.
	c.check(os.Mkdir(config.Dir, 0o700))
	objects := must.Get(store.OpenSQLite(c.ctx, filepath.Join(config.Dir, "zero.db")))
	c.check(must.Get(objects.Lead(c.ctx, nil)).Commit([]store.Object{{Kind: "restoring", Value: []byte("true")},
		{Kind: "unit", Key: "half", Value: []byte("{}")}}))
	objects.Close()
	contains(t, started(c.ctx, config), "has not finished")
	c.check(c.restore(backup, config))
	contains(t, started(c.ctx, config), "it started")
}

func TestEachRestoreOfABackupSkipsPastTheLast(t *testing.T) {
	c := newCluster(t)
	last := c.deploy(workload{}).Revision
	var backup []byte
	var writing sync.WaitGroup
	writing.Go(func() { backup = c.backUp() })
	for _, args := range []string{"a", "b", "c"} {
		last = c.deploy(workload{container: `"args": ["` + args + `"]`}).Revision
	}
	writing.Wait()
	key := must.Get(os.ReadFile(filepath.Join(c.dir, "secrets.key")))
	for range 2 {
		c.stop()
		c.dir = t.TempDir()
		c.check(os.WriteFile(filepath.Join(c.dir, "secrets.key"), key, 0o600))
		c.check(c.restore(backup, control.Config{Dir: c.dir}))
		c.start()
		plan := must.Get(c.plan(workload{container: `"args": ["restored"]`}))
		revision := must.Get(c.apply(plan)).Revision
		contains(t, plan.Effect.Summary, fmt.Sprintf("makes revision %d;", revision))
		if revision <= last {
			t.Fatalf("the revision %d follows %d", revision, last)
		}
		last = revision
		c.refused(failure(client.Get(c.ctx, c.client, api.GetRevision, in("web", "5"))), api.NotFound)
	}
}

func TestNothingThatHappenedSinceABackupHappensTwice(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	node.store(1000)
	c.deploy(database(100, ""))
	volume := volumeStatusOf(node.await(1)[0])
	node.store(900, volume)
	c.remove("db")
	deletion := must.Get(client.Get(c.ctx, c.client, api.DeleteVolume, in("db.0.data").With("confirm", "db.0.data")))
	c.deploy(workload{name: "job", top: `"kind": "job"`, container: `"args": ["wait"]`})
	run := node.await(1)[0]
	c.deploy(workload{top: `"stateful": true`})
	c.await("web", api.WorkloadReady)
	backup := c.backUp()

	node.end(run, link.Succeeded, 0)
	c.remove("job")
	c.deploy(workload{top: `"stateful": true`, container: `"args": ["newer"]`})
	c.await("web", api.WorkloadReady)
	stray := node.await(1)[0]
	node.disconnect()
	stray.status.Unit = "default/web/0"
	node.pods = map[string]*pod{stray.Pod: &stray}
	c.stop()
	for _, file := range must.Get(filepath.Glob(c.dir + "/zero.db*")) {
		c.check(os.Remove(file))
	}
	c.check(c.restore(backup, control.Config{Dir: c.dir}))
	c.start()
	review := must.Get(client.Get(c.ctx, c.client, api.GetRestore, client.At()))
	equal(t, "silent nodes", fmt.Sprint(review.Silent), "[a]")
	must.Get(client.Call(c.ctx, c.client, api.ConfirmRestore, client.At(), api.RestoreConfirmation{Digest: review.Digest}))

	node.received.Reset()
	node.connect()
	contains(t, c.await("job", api.WorkloadFailed).Reason, "may have been done")
	contains(t, c.poll("web",
		func(w api.Workload, _ error) bool { return strings.Contains(w.Status.Reason, "before the restore") }).Status.Reason, "node a")
	node.await(0)
	node.end(stray, link.Stopped, 0)
	c.await("web", api.WorkloadReady)
	node.until(func() bool {
		equal(t, "the deletion was ordered again", strings.Contains(node.received.String(), `"action":"delete"`), false)
		return true
	})
	contains(t, must.Get(client.Get(c.ctx, c.client, api.GetOperation, in("db.0.data", fmt.Sprint(deletion.Number)))).Error, "was restored")
}

func TestAStandbyNeedsBothATokenAndTheStore(t *testing.T) {
	database := lab.StartDatabase(t, lab.NewHost(t))
	newStore := func() string { return database.URL(database.Create(t), database.Dir) }
	shared, plain := newStore(), newCluster(t)
	token := func(c *cluster, standby bool) (string, error) {
		made, err := client.Call(c.ctx, c.client, api.CreateJoinToken, client.At(), api.NewJoinToken{Control: standby})
		return made.Token, err
	}
	plain.refused(failure(token(plain, true)), api.Conflict, "need PostgreSQL")
	plain.stop()
	contains(t, started(t.Context(), control.Config{Dir: plain.dir, Store: shared}), "holds a SQLite store")

	c := &cluster{TB: t, ctx: t.Context(), dir: t.TempDir(), settings: control.Config{Store: shared}}
	c.start()
	standby := control.Config{Dir: t.TempDir(), Store: shared}
	contains(t, started(c.ctx, standby), "secrets.key is missing", "join-token --control")
	standby.JoinToken = must.Get(token(c, false))
	contains(t, started(c.ctx, standby), "not for a control process")
	standby.JoinToken = must.Get(token(c, true))
	secret := must.Get(link.ParseToken(standby.JoinToken)).Secret
	c.refused(failure(c.join(secret, "node", newKey())), api.Unauthorized)
	c.refused(failure(client.Call(c.ctx, c.withToken(""), api.Route[link.Join,
		link.Key]{Endpoint: api.Endpoint{Method: "POST", Path: link.KeyPath}}, client.At(), link.Join{Secret: secret})), api.Forbidden)
	contains(t, started(c.ctx, control.Config{Dir: t.TempDir(), Store: newStore(), JoinToken: standby.JoinToken}), "no cluster to join")
	contains(t, started(c.ctx, standby), "it started")
	contains(t, started(c.ctx, standby), "it started")
	contains(t, started(c.ctx, control.Config{Dir: t.TempDir(), Store: shared, JoinToken: standby.JoinToken}), "used up")
	contains(t, started(c.ctx, control.Config{Dir: standby.Dir}), "--store")
	contains(t, started(c.ctx, control.Config{Dir: standby.Dir, Store: newStore()}), "the store is empty")
	contains(t, control.FinalBackup(c.ctx, standby, io.Discard).Error(), "stop them all first")

	controls := must.Get(client.Get(c.ctx, c.client, api.ListControls, client.At())).Controls
	lab.Eventually(t, func() error {
		if urls := must.Get(link.ParseToken(must.Get(token(c, false)))).URLs; len(controls) != 2 ||
			!slices.Contains(urls, controls[1].URL) {
			return api.Errorf(api.Unavailable, "a join token has %v of %v", urls, controls)
		}
		return nil
	})
}

func TestANewerBackupSkipsPastARestoreOfAnOlderOne(t *testing.T) {
	founded := time.Now()
	floors := func(taken, restored time.Duration) record.Restore {
		tx := state.NewTx(founded.Add(restored), state.RandomID)
		tx.UpdateCluster(func(c *record.Cluster) { c.CreatedAt = founded })
		restore.FromBackup(tx, founded.Add(taken), 1)
		return tx.Cluster().Restore
	}
	first, second := floors(time.Hour, 24*time.Hour), floors(23*time.Hour, 25*time.Hour)
	if second.Floor <= first.Floor || second.SequenceFloor <= first.SequenceFloor {
		t.Fatalf("%+v follows %+v", second, first)
	}
}

func TestAStoreThatCannotBeReadIsNotTakenForEmpty(t *testing.T) {
	objects := must.Get(store.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "zero.db")))
	objects.Close()
	contains(t, fmt.Sprint(backup.CheckEmpty(objects.Reader(t.Context()))), "cannot reach its store")
}

// A process that was left running meets whatever has been put in its database's place.
func TestAStandbyLeadsOnlyAWholeStoreOfItsOwnCluster(t *testing.T) {
	database := lab.StartDatabase(t, lab.NewHost(t))
	for want, change := range map[string]store.Object{
		"has not finished": {Kind: "restoring", Value: []byte("true")}, "no longer holds": {Kind: "authority"},
	} {
		c := &cluster{TB: t, ctx: t.Context(), dir: t.TempDir(),
			settings: control.Config{Store: database.URL(database.Create(t), database.Dir)}}
		c.start()
		c.stop()
		objects := must.Get(store.OpenPostgres(c.ctx, c.settings.Store))
		term := must.Get(objects.Lead(c.ctx, func() error { return nil }))
		ctx, cancel := context.WithTimeout(c.ctx, 10*time.Second)
		contains(t, fmt.Sprint(control.Run(ctx, control.Config{Dir: c.dir, Store: c.settings.Store, Ready: func() {
			c.check(term.Commit([]store.Object{change}))
			term.Close()
		}})), want)
		cancel()
		objects.Close()
	}
}

func TestALargeSecretVersionAfterARestoreCanBeNamed(t *testing.T) {
	c := newCluster(t)
	c.setSecret("db", "value")
	c.refused(c.deleteSecret("db", "3000000000"), api.NotFound)
}
