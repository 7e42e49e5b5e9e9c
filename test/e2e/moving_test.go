package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestAUnitMovesWithItsDataAndNeverRunsTwice(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.ClusterOptions{ControlFlags: []string{"--silent-after", "4s", "--abandoned-after", "4s"}})
	z := c.Zero
	waits := func(state api.UnitState, reason string) api.Unit {
		return z.WaitUnit("db", "to be "+string(state)+" with "+reason, func(u api.Unit) bool {
			return u.State == state && strings.Contains(u.Reason, reason)
		})
	}
	unit := serve(z, "db", volumeHolder(16))[0]
	first := c.NodeOf(unit)
	others := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *lab.Node) bool { return n == first })
	second, third := others[0], others[1]
	inDB(t, z, "echo moved >/data/file")
	old := z.Volume("db.0.data")
	fails(t, importing(z, "db.0.data", tarOf("file", "stale"), "--node", second.Name), "zero unit stop db 0 --wait")

	succeeds(t, z, "node", "drain", first.Name)
	equal(t, "pod while its node is drained", waits(api.UnitPending, "zero volume move db.0.data").Pod, "")
	fails(t, z.CLI("node", "forget", first.Name, "--yes"), "still has volumes", "db.0.data")
	archive := succeeds(t, z, "volume", "export", "db.0.data", "-")
	fails(t, importing(z, "db.0.data", archive, "--node", "nowhere"), "zero node list")
	aside := "db.0.data." + old.ID
	imported := importing(z, "db.0.data", archive, "--node", second.Name)
	contains(t, imported.Stdout, "kept as the volume "+aside)
	contains(t, imported.Stderr, "is only in "+aside)
	equal(t, "data", inDB(t, z, "cat /data/file"), "moved")
	moved := z.Units("db")[0]
	equal(t, "unit and node", moved.ID+moved.Node, unit.ID+second.Name)
	contains(t, succeeds(t, z, "volume", "export", aside, "-"), "moved")
	succeeds(t, z, "volume", "delete", aside, "--confirm", aside)
	equal(t, "left on the first node", len(volumeFiles(first.Zero, "*")), 0)

	// Not even an import elsewhere starts a second pod while the first may be running.
	c.Plug(second, false)
	waits(api.UnitLost, "`zero node forget "+second.Name+"` releases the unit")
	equal(t, "state", z.Volume("db.0.data").State, api.VolumeLost)
	fails(t, z.CLI("volume", "snapshot", "db.0.data"), "not connected")
	pending := z.Import("db.0.data", strings.NewReader(archive), "node", third.Name)
	equal(t, "progress", pending.Progress, "waiting for the pods that have it to stop")
	equal(t, "pod", z.Units("db")[0].Pod, moved.Pod)
	equal(t, "processes on the third node", len(third.PodProcesses()), 0)
	succeeds(t, z, "node", "forget", second.Name, "--yes")
	ended := z.WaitOperation("db.0.data", pending)
	equal(t, "failure", ended.Error, "")
	equal(t, "what is kept of a forgotten node's volume", ended.KeptVolume+ended.KeptSnapshot, "")
	equal(t, "data", inDB(t, z, "cat /data/file"), "moved")

	// Forgetting alone never gives a unit an empty volume.
	succeeds(t, z, "node", "undrain", first.Name)
	third.Kill(lab.Agent)
	z.Eventually(func() error {
		if result := z.CLI("node", "forget", third.Name, "--yes"); result.Code != 0 {
			return errors.New(result.Stderr)
		}
		return nil
	})
	waits(api.UnitPending, "start empty with `zero volume delete db.0.data`")
	succeeds(t, z, "volume", "delete", "db.0.data", "--confirm", "db.0.data")
	equal(t, "a new volume", inDB(t, z, "ls -A /data"), "")
}
