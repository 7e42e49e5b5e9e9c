package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// A node's disk is far smaller than what these pods' limits allow.
func TestAFullNodeNeverCorruptsALayer(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil}, DiskMiB: 160})
	n := c.Nodes[0]
	c.Push(lab.Busybox(t))
	for _, name := range []string{"greedy", "other"} {
		c.Apply(fmt.Sprintf(`{"name": %q, "stateful": true, "pod": {"scratch": {"work": {"size_mib": 1024}}, "containers": [{"name": "c",
			"image": "busybox:lab", "command": ["sleep", "1000"], "reaper": true,
			"mounts": [{"scratch": "work", "path": "/work"}]}]}}`, name))
	}
	greedy, first := c.Pod(c.WaitState("greedy", api.WorkloadReady)[0]), c.WaitState("other", api.WorkloadReady)[0]
	other := c.Pod(first)
	data := bytes.Repeat([]byte("synced\n\n"), 1<<17)
	// store writes and syncs some MiB. Whatever is acknowledged must then come back from the disk.
	store := func(path string, sizeMiB int) error {
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		defer file.Close()
		for range sizeMiB {
			if _, err := file.Write(data); err != nil {
				return err
			}
		}
		if err := file.Sync(); err != nil {
			return err
		}
		must.Do(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
		if read, err := os.ReadFile(path); !bytes.Equal(read, bytes.Repeat(data, sizeMiB)) {
			t.Fatalf("%s was synced, and does not read back: %v", path, err)
		}
		return nil
	}
	exhaust := func(when string) {
		for _, path := range []string{greedy.Path("/file"), other.Path("/file"), other.Path("/work/file")} {
			if err := store(path, 200); !errors.Is(err, unix.ENOSPC) {
				t.Fatalf("%s, writing more than the node has to %s: %v", when, path, err)
			}
		}
		must.Do(t, errors.Join(os.Remove(greedy.Path("/file")), os.Remove(other.Path("/file")), os.Remove(other.Path("/work/file"))))
	}
	recovers := func() {
		for _, path := range []string{other.Path("/file"), other.Path("/work/file")} {
			c.Eventually(func() error { return store(path, 40) })
			must.Do(t, os.Remove(path))
		}
	}
	exhaust("with the agent")
	recovers()
	n.Kill(lab.Agent)
	exhaust("with no agent")
	n.StartAgent()
	recovers()
	if now := c.WaitState("other", api.WorkloadReady)[0]; now.Pod != first.Pod || now.Containers[0].Restarts > 0 {
		t.Fatalf("a full disk has restarted it: %s", c.Describe("other"))
	}

	// With no agent to see something else fill the disk, a write gets past the shares.
	dirs := []string{greedy.Path("/work"), other.Path("")}
	for _, dir := range dirs {
		c.Eventually(func() error {
			var space unix.Statfs_t
			if err := unix.Statfs(dir, &space); err != nil || int64(space.Bavail)*space.Bsize < 6<<20 {
				return fmt.Errorf("the share of %s is %d blocks: %v", dir, space.Bavail, err)
			}
			return nil
		})
	}
	n.Kill(lab.Agent)
	n.FillDisk()
	for _, dir := range dirs {
		if store(dir+"/file", 4) == nil {
			t.Errorf("a file of %s was synced to a full disk", dir)
		}
	}
	n.FreeDisk()
	n.StartAgent()
	restarted := c.WaitUnit("other", "to restart", func(u api.Unit) bool {
		return u.State == api.UnitReady && u.Containers[0].Restarts > 0
	})
	contains(t, restarted.Containers[0].LastExit.Reason, "lost its writable layer")
	must.Do(t, store(c.Pod(restarted).Path("/file"), 4))
	replaced := c.WaitUnit("greedy", "to get a new pod", func(u api.Unit) bool { return u.Pod != greedy.Pod && u.State == api.UnitReady })
	must.Do(t, store(c.Pod(replaced).Path("/work/file"), 4))
	if events := c.Events("greedy"); !slices.ContainsFunc(events, func(e unit.Event) bool { return e.Data.Reason == "disk_failure" }) {
		t.Errorf("no event gives the cause: %+v", events)
	}

	// Under fs.protected_regular, users cannot append to each other's files in a sticky directory.
	c.Apply(`{"name": "shared", "pod": {"scratch": {"both": {"size_mib": 16}, "own": {"size_mib": 16}, "tmp": {"size_mib": 16}},
		"containers": [
		{"name": "a", "image": "busybox:lab", "command": ["sleep", "1000"], "user": "1000",
			"mounts": [{"scratch": "both", "path": "/both"}, {"scratch": "own", "path": "/own"},
				{"scratch": "tmp", "path": "/tmp"}]},
		{"name": "b", "image": "busybox:lab", "command": ["sleep", "1000"],
			"mounts": [{"scratch": "both", "path": "/both"}, {"scratch": "tmp", "path": "/tmp"}]}]}}`)
	key := c.WaitState("shared", api.WorkloadReady)[0].Key
	contains(t, "\n"+c.Exec("shared", key, "a", "stat", "-c", "%a", "/both", "/own", "/tmp").Stdout, "\n777\n1777\n1777\n")
}
