package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// twoNodes starts a cluster whose volumes go to n1, since n2 takes pods only once undrained.
func twoNodes(t *testing.T, diskMiB int) (c *lab.Cluster, from, to *lab.Node) {
	t.Parallel()
	c = lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil, nil}, DiskMiB: diskMiB})
	c.Push(lab.Busybox(t))
	succeeds(t, c, "node", "drain", "n2")
	return c, c.Nodes[0], c.Nodes[1]
}

func awaitNoVolumeFiles(n *lab.Node) {
	n.Eventually(func() error {
		if left := must.Get(filepath.Glob(n.Host.Path(n.Dir + "/node/volumes/*/*"))); len(left) > 0 {
			return fmt.Errorf("%s still has %v", n.Name, left)
		}
		return nil
	})
}

func TestAMoveCopiesWhileItsPodsRunAndThenSendsOnlyChangedBlocks(t *testing.T) {
	c, from, to := twoNodes(t, 0)
	z := c.Zero
	// As it stops, it changes a few pages of a large file, and notes what it leaves.
	const database = `[ -e /data/table ] || dd if=/dev/urandom of=/data/table bs=1M count=48
		finish() {
			for page in 7 900 5000; do dd if=/dev/urandom of=/data/table bs=8k seek=$page count=1 conv=notrunc; done
			echo stopped >>/files/log; md5sum /data/table /tmp/count /files/log >/sums; exit 0
		}
		[ ! -e /sums ] || md5sum -c /sums >/tmp/checked
		trap finish TERM; touch /tmp/count /dev/shm/up; while :; do echo $((++i)) >>/tmp/count; sleep 0.02; done`
	db := with(workload("db", shell("c", database, `"root": {"volume": "root"}`,
		`"readiness": {"exec": {"command": ["test", "-e", "/dev/shm/up"]}}`,
		`"mounts": [{"volume": "data", "path": "/data"}, {"volume": "files", "path": "/files"}]`),
		`"volumes": {"data": {"size_mib": 80}, "root": {"size_mib": 16}, "files": {"size_mib": 16, "shared": true}}`), `"stateful": true`)
	before := serve(z, "db", db)[0]
	serve(z, "reader", workload("reader", shell("c", stay, `"mounts": [{"volume": "files", "workload": "db", "path": "/files"}]`)))
	inDB(t, z, "mv /root /renamed; rm -r /etc/group; echo other >/renamed/file")
	z.Snapshot("db.0.root", "early")
	aside := "db.0.root." + z.Volume("db.0.root").ID
	fails(t, z.CLI("volume", "move", "db.0.data", "--node", to.Name), "n2 is drained")
	fails(t, z.CLI("volume", "move", "db.0.data", "--node", from.Name), "on the node n1 already")
	succeeds(t, z, "node", "undrain", to.Name)

	moved := z.CLI("volume", "move", "db.0.data", "--node", to.Name)
	contains(t, moved.Stderr, "Moving db.0.data, db.0.root, db.files to n2.")
	contains(t, moved.Stdout, "moved from n1 to n2")
	const check = "cat /tmp/checked /renamed/file; test ! -e /root; test ! -e /etc/group"
	const checked = "/data/table: OK\n/tmp/count: OK\n/files/log: OK\nother"
	equal(t, "what the moved unit has", inDB(t, z, check), checked)
	after, reader := z.Units("db")[0], z.WaitState("reader", api.WorkloadReady)[0]
	equal(t, "unit and nodes", after.ID+after.Node+reader.Node, before.ID+to.Name+to.Name)
	equal(t, "what the volume's other user sees", output(t, z, "reader", reader, "cat /files/log"), "stopped")
	history := must.Get(client.Get(t.Context(), z.Client, api.ListOperations, lab.At("db.0.data"))).Operations
	if sent := history[len(history)-1].FinalBytes; sent < 3*8192 || sent > 64<<10 {
		t.Errorf("%d bytes were sent after the stop, for three changed pages", sent)
	}
	// Only the volume with a snapshot stays behind.
	awaitVolumes(t, z, "db.0.data db.0.root "+aside+" db.files")
	succeeds(t, z, "volume", "delete", aside, "--confirm", aside)
	awaitNoVolumeFiles(from)

	contains(t, z.CLI("node", "drain", to.Name).Stderr, "3 volumes", "`zero node drain n2 --move-volumes`")
	succeeds(t, z, "node", "drain", to.Name, "--move-volumes", "--wait")
	equal(t, "what the unit has after a drain", inDB(t, z, check), checked)
	equal(t, "its node", z.Units("db")[0].Node, from.Name)
	awaitNoVolumeFiles(to)
}

func TestAMoveThatIsCutShortLosesNothingAndNamesTheCause(t *testing.T) {
	c, from, to := twoNodes(t, 400)
	z := c.Zero
	const volume, mounts = "db.files", `"mounts": [{"volume": "files", "workload": "db", "path": "/data"}]`
	// Its pod stops only when it is let, and a run keeps a move from stopping it. So a move can be held at either step.
	const holder = `trap 'until [ -x /dev/shm/stop ]; do sleep 0.02; done; echo stop >>/data/log; exit 0' TERM
		touch /dev/shm/stop; while :; do sleep 1000 & wait; done`
	serve(z, "db", with(workload("db", shell("c", holder, `"stop": {"timeout_seconds": 600}`,
		`"mounts": [{"volume": "files", "path": "/data"}]`),
		`"volumes": {"files": {"size_mib": 32, "shared": true}}`), `"stateful": true`))
	z.Apply(with(workload("report", shell("c", "until [ -e /data/done ]; do sleep 0.02; done", mounts)), `"kind": "job"`))
	z.WaitUnit("report", "to run", func(u api.Unit) bool { return u.State == api.UnitReady })
	inDB(t, z, "echo start >/data/log")
	succeeds(t, z, "node", "undrain", to.Name)

	begin := func(progress string) (o api.Operation) {
		z.Eventually(func() error { // a node may have yet to reconnect, or to report its room
			started, err := client.Call(t.Context(), z.Client, api.MoveVolume, lab.At(volume), api.Move{Node: to.Name})
			o = started.Operation
			return err
		})
		z.Eventually(func() error {
			if now := z.Volume(volume).Operation; now == nil || !strings.Contains(now.Progress, progress) {
				return fmt.Errorf("the move is at %+v", now)
			}
			return nil
		})
		return o
	}
	faults := []struct {
		cause string
		do    func()
	}{
		{"the connection to the node n1 was cut", func() { from.Kill(lab.Agent); from.StartAgent() }},
		{"the connection to the node n2 was cut", func() { to.Kill(lab.Agent); to.StartAgent() }},
		{"control restarted", func() { c.Kill(lab.Control); c.StartControl() }},
		{"cancelled it", func() { succeeds(t, z, "volume", "move", volume, "--cancel") }},
	}

	pod := z.Units("db")[0].Pod
	to.FillDisk()
	// Control refuses it if the node has reported since, and else the node does.
	if full := z.CLI("volume", "move", volume, "--node", to.Name); full.Code == 0 ||
		!regexp.MustCompile(`node n2 .*(no space left|MiB to spare)`).MatchString(full.Stderr) {
		t.Errorf("a move to a full node: %+v", full)
	}
	to.FreeDisk()
	to.Kill(lab.Agent) // the next one reports the room at once
	to.StartAgent()
	for _, fault := range faults {
		started := begin("copied; waiting")
		fault.do()
		contains(t, z.WaitOperation(volume, started).Error, fault.cause)
		awaitNoVolumeFiles(to)
	}
	equal(t, "the pod after moves that ended while copying", z.WaitState("db", api.WorkloadReady)[0].Pod, pod)

	inDB(t, z, "touch /data/done")
	log := "start"
	stopWith := func(fault func()) api.Operation {
		stopping := from.Pod(z.WaitState("db", api.WorkloadReady)[0])
		started := begin("stopping its pods")
		fault()
		must.Do(t, os.Chmod(stopping.Path("/dev/shm/stop"), 0o700))
		log += "\nstop"
		return z.WaitOperation(volume, started)
	}
	for _, fault := range faults {
		contains(t, stopWith(fault.do).Error, fault.cause)
		equal(t, "data after: "+fault.cause, inDB(t, z, "cat /data/log"), log)
		equal(t, "node after: "+fault.cause, z.Units("db")[0].Node, from.Name)
	}

	// What the move has reported as done survives a power cut.
	equal(t, "the failure of a move that is left alone", stopWith(func() {}).Error, "")
	pod = z.WaitState("db", api.WorkloadReady)[0].Pod
	awaitNoVolumeFiles(from)
	c.Reboot(to)
	z.WaitUnit("db", "to have a new pod", func(u api.Unit) bool { return u.Pod != pod && u.State == api.UnitReady })
	equal(t, "data after a power cut", inDB(t, z, "cat /data/log"), log)
}
