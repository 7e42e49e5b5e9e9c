package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

func versioned(name string, version int, more ...string) string {
	return with(workload(name, shell("c", stay, fmt.Sprintf(`"env": {"VERSION": "%d", "WORD": {"secret": "word"}}`, version)), more...),
		`"stateful": true`, onFront)
}

// awaitHold waits until control is held, and all nodes have said what they run.
func awaitHold(c *lab.Cluster) (review api.RestoreReview) {
	c.Eventually(func() error {
		review = lab.Call(c.Zero, api.GetRestore, client.At(), api.None{})
		if !review.Held || len(review.Silent) > 0 || len(c.Nodes) > len(lab.Call(c.Zero, api.ListNodes, client.At(), api.None{}).Nodes) {
			return fmt.Errorf("waiting for a pause and every node: %+v", review)
		}
		return nil
	})
	return review
}

func unitsOf(pods []api.RestoredPod) (units string) {
	for _, pod := range pods {
		units += pod.Unit + " "
	}
	return strings.TrimSpace(units)
}

func TestAClusterIsRestoredFromAnOldBackupAndMoved(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{Nodes: threeNodes[:1]})
	node, file, key := c.Nodes[0], filepath.Join(c.Host.Dir, "backup"), filepath.Join(c.Dir, "secrets.key")
	database, listen, firstClient := lab.StartDatabase(t, c.Host), slices.Clone(c.Flags), c.Client
	// restore starts control on a new store.
	restore := func(dir string, flags ...string) {
		c.Dir, flags = filepath.Join(c.Host.Dir, dir), append(flags, "--key-file", key)
		succeeds(t, c, slices.Concat([]string{"backup", "restore", file, "--dir", c.Dir}, flags)...)
		c.Flags = slices.Concat(listen, flags)
		c.StartControl()
	}
	c.Push(lab.Busybox(t))
	c.Push(lab.Actor(t))
	c.PutSecret("word", []byte("first"))
	kept := serve(c.Zero, "kept", versioned("kept", 1))[0]
	changed := serve(c.Zero, "changed", versioned("changed", 1))[0]
	serve(c.Zero, "arena", actors("arena", `"ready"`, 1, `"pool": {"ready": 2, "max": 2}`))
	serve(c.Zero, "db", volumeHolder(16))
	released := allocate(c.Zero, "arena", api.NewAllocation{})
	contains(t, succeeds(t, c, "backup", "create", file), "Wrote")

	match := allocate(c.Zero, "arena", api.NewAllocation{UserData: jsontext.Value(`"match"`)})
	node.Signal(released.Unit, unit.Release, strconv.Itoa(released.Generation))
	lost := allocate(c.Zero, "arena", api.NewAllocation{})
	node.Signal(lost.Unit, unit.Release, strconv.Itoa(lost.Generation))
	lostSecret := c.PutSecret("word", []byte("second"))
	lostRevision := serve(c.Zero, "changed", versioned("changed", 2))[0].Revision
	inDB(t, c.Zero, "echo since >/data/note")
	output(t, c.Zero, "later", serve(c.Zero, "later", stateful("later", shell("c", stay, mountsData), 16))[0],
		"echo newer-than-the-backup >/data/note")
	c.WaitNode(c.Join(), api.NodeReady)
	lostEvents := len(c.Events("arena"))
	pods := podPIDs(node.Zero)

	c.Kill(lab.Control)
	shared := []string{"--store", database.URL(database.Create(t), "127.0.0.1")}
	restore("restored", shared...)
	review := awaitHold(c)
	equal(t, "what confirming stops", unitsOf(review.Stops), "default/changed/0 default/later/0")
	equal(t, "the volumes that the store lacks", fmt.Sprint(review.Volumes), "[default/later.0.data]")
	equal(t, "what has gone", unitsOf(review.Gone), "default/changed/0")
	contains(t, succeeds(t, c, "backup", "confirm", "--dry-run"), "restored from a backup", "default/later/0",
		"joined since, and will stay without their labels: n2")
	contains(t, c.CLI("backup", "confirm").Stderr, "nothing was changed")
	contains(t, c.CLI("status", "kept").Stdout, "zero backup confirm")
	refusedAs[api.RestoreReview](t,
		api.Conflict)(client.Call(t.Context(), firstClient, api.ConfirmRestore, client.At(), api.RestoreConfirmation{Digest: "stale"}))
	refusedAs[api.Allocation](t, api.Unavailable)(client.Call(t.Context(), c.Client, api.Allocate, lab.At("arena"), api.NewAllocation{}))
	equal(t, "a pod during the pause", output(t, c.Zero, "kept", kept, "echo $WORD"), "first")
	c.Kill(lab.Control) // the pause is stored
	c.StartControl()
	awaitHold(c)
	equal(t, "the pods' processes during the hold", podPIDs(node.Zero), pods)

	succeeds(t, c, "backup", "confirm", "--yes")
	c.WaitNode(c.Nodes[1], api.NodeReady)
	equal(t, "a pod that both agree on", c.WaitState("kept", api.WorkloadReady)[0].Pod, kept.Pod)
	again := c.WaitState("changed", api.WorkloadReady)[0]
	equal(t, "an ended pod's id is used again", again.Pod == changed.Pod, false)
	equal(t, "what the restored revision runs", output(t, c.Zero, "changed", again, "echo $VERSION $WORD"), "1 first")

	equal(t, "what was written since the backup", inDB(t, c.Zero, "cat /data/note"), "since")
	aside := regexp.MustCompile(`later\.0\.data\.\w+`).FindString(succeeds(t, c, "volume", "list"))
	contains(t, succeeds(t, c, "volume", "export", aside, "-"), "newer-than-the-backup")

	next := allocate(c.Zero, "arena", api.NewAllocation{})
	shown := node.WaitShown(match.Unit, "at all", func(unit.SignalResponse) bool { return true })
	if taken := lab.Call(c.Zero, api.GetUnit, lab.At("arena", match.Unit.Key), api.None{}).Allocation; next.Unit.ID == match.Unit.ID ||
		taken == nil || taken.ID != match.ID || string(shown.UserData) != `"match"` {
		t.Errorf("the allocation %+v is listed as %+v, its pod shows %+v, and the next is %+v", match, taken, shown, next)
	}
	refusedAs[api.Events](t,
		api.Gone)(client.Get(t.Context(), c.Client, api.ListEvents, lab.At("arena").With("after", strconv.Itoa(lostEvents))))
	eventSummary(t, c.Zero, "arena", "")
	revision := c.Apply(versioned("changed", 3)).Revision
	for what, numbers := range map[string][2]int{
		"generation": {lost.Generation, next.Generation}, "sequence": {lostEvents, c.Events("arena")[0].Sequence},
		"revision":                    {lostRevision, revision},
		"secret's version":            {lostSecret.Version, c.PutSecret("word", []byte("third")).Version},
		"unknown workload's revision": {1, c.Apply(versioned("later", 1)).Revision},
	} {
		if numbers[1] <= numbers[0] {
			t.Errorf("the %s %d follows %d, which was lost", what, numbers[1], numbers[0])
		}
	}
	succeeds(t, c, "rollback", "changed", "--yes", "--wait")
	equal(t, "the rollback's source",
		lab.Call(c.Zero, api.GetRevision, lab.At("changed", strconv.Itoa(revision+1)), api.None{}).RolledBackFrom, changed.Revision)
	contains(t, succeeds(t, c, "audit"), "createBackup", "confirmRestore")
	c.Delete("changed")
	c.WaitState("later", api.WorkloadReady)

	// A move loses nothing, so nothing is paused and no counter skips ahead.
	final := slices.Concat([]string{"backup", "create", file, "--final", "--key-file", key}, shared)
	contains(t, c.CLI(append(final, "--dir", c.Dir)...).Stderr, "another control service is running")
	pods, events := podPIDs(node.Zero), c.Events("arena")
	c.Kill(lab.Control)
	succeeds(t, c, append(final, "--dir", c.Dir)...)
	restore("moved")
	c.WaitNode(node, api.NodeReady)
	equal(t, "the first event after a move", c.Events("arena")[0].ID, events[0].ID)
	equal(t, "the pods' processes after a move", podPIDs(node.Zero), pods)
	equal(t, "the revision after a move", c.Apply(versioned("changed", 1)).Revision, revision+2)
	c.WaitState("changed", api.WorkloadReady)

	// An old copy of the files is found out by what the nodes have seen.
	c.Kill(lab.Control)
	lab.Shell(t, c.Host, fmt.Sprintf("cp -a %s %[1]s.copy", c.Dir))
	c.StartControl()
	serve(c.Zero, "last", versioned("last", 1))
	pods = podPIDs(node.Zero)
	c.Kill(lab.Control)
	if err := os.RemoveAll(c.Dir); err != nil {
		t.Fatal(err)
	}
	c.Dir += ".copy"
	c.StartControl()
	review = awaitHold(c)
	contains(t, review.Reason, "has seen changes that its store lacks")
	equal(t, "what confirming stops", unitsOf(review.Stops), "default/last/0")
	contains(t, succeeds(t, c, "backup", "confirm", "--dry-run"), "say that the store is old: "+review.Witnesses[0], "zero node forget")
	equal(t, "the pods' processes beside an old copy", podPIDs(node.Zero), pods)
}
