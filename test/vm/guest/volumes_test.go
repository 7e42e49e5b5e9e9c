//go:build vm

// Package guest has the tests that run inside scripts/run-on-kernel, since they need device-mapper and CAP_SYS_RESOURCE.
package guest

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

func start(t *testing.T) *lab.Zero {
	z := lab.Start(t, lab.Options{})
	z.Push(lab.Actor(t))
	return z
}

// writerSpec has a volume of its own at /data. More adds a shared one, or mounts another workload's.
func writerSpec(name string, sizeMiB int, moreMounts, moreVolumes string) string {
	return fmt.Sprintf(`{"name": %q, "stateful": true, "pod": {
		"containers": [{"name": "c", "image": "actor:lab", "mounts": [{"volume": "data", "path": "/data"}%s]}],
		"listens": [{"name": "http", "port": 8080}], "volumes": {"data": {"size_mib": %d}%s}}}`, name, moreMounts, sizeMiB, moreVolumes)
}

// writer is a pod that keeps writing to /data/count.
type writer struct {
	*lab.Zero
	name string
	unit api.Unit
}

func startWriter(z *lab.Zero, name, spec string) writer {
	z.Apply(spec)
	w := writer{z, name, z.WaitState(name, api.WorkloadReady)[0]}
	z.Get(w.unit, 8080, "/keep-writing/data/count")
	return w
}

// writes waits for the write in flight. It gives the count, and the longest write since the last call.
func (w writer) writes() (count int, longestMS float64) {
	first := -1
	w.Eventually(func() error {
		var micros float64
		must.Get(fmt.Sscan(w.Get(w.unit, 8080, "/writes"), &count, &micros))
		longestMS = max(longestMS, micros/1000)
		if first < 0 {
			first = count
		}
		if count == first {
			return fmt.Errorf("the writer stays at %d", count)
		}
		return nil
	})
	return count, longestMS
}

func (w writer) run(script string) string {
	result := w.Exec(w.name, "0", "", "sh", "-ec", script)
	if result.Code != 0 {
		w.Fatalf("%s: %+v", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// countIn reads a whole archive, and gives the writer's count in it.
func countIn(archive io.Reader) (count int) {
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return count
		}
		must.Succeed(err)
		if header.Name == "./count" {
			count = must.Get(strconv.Atoi(string(must.Get(io.ReadAll(files)))))
		}
	}
}

func mappedDevices() int { return len(must.Get(filepath.Glob("/sys/block/dm-*"))) }

func awaitMapped(z *lab.Zero, want int) {
	z.Eventually(func() error {
		if got := mappedDevices(); got != want {
			return fmt.Errorf("device-mapper has %d devices, not %d", got, want)
		}
		return nil
	})
}

func TestAPodWritesThroughSnapshotsAndGrowth(t *testing.T) {
	z := start(t)
	spec := func(sizeMiB int) string {
		return writerSpec("db", sizeMiB, `, {"volume": "files", "path": "/files"}`,
			fmt.Sprintf(`, "files": {"size_mib": %d, "shared": true}`, sizeMiB))
	}
	w := startWriter(z, "db", spec(64))
	awaitMapped(z, 2)

	before, _ := w.writes()
	z.Snapshot("db.0.data", "one")
	after, _ := w.writes()
	archive := z.CLI("volume", "export", "db.0.data", "-", "--snapshot", "one").Stdout
	if got := countIn(strings.NewReader(archive)); got < before || got > after {
		t.Errorf("a snapshot between the writes %d and %d has %d", before, after, got)
	}

	// An export that nobody reads keeps its snapshot, which the agent leaves behind when it is killed.
	w.run("dd if=/dev/zero of=/data/big bs=1M count=48 conv=fsync")
	export := z.Command("volume", "export", "db.0.data", "-")
	unread := must.Get(export.StdoutPipe())
	must.Succeed(export.Start())
	must.Get(unread.Read(make([]byte, 1)))
	w.writes()
	if got := mappedDevices(); got != 3 {
		t.Errorf("during an export, device-mapper has %d devices", got)
	}
	z.Kill(lab.Agent)
	must.Get(io.Copy(io.Discard, unread))
	if export.Wait() == nil {
		t.Error("an export that was cut short succeeded")
	}
	awaitMapped(z, 2)

	// A size that does not fit leaves the pod running, and can be taken back.
	z.Apply(spec(100_000))
	z.WaitWorkload("db", "to say why it is stalled", func(db api.Workload) bool {
		return db.Status.State == api.WorkloadStalled && strings.Contains(db.Status.Reason, "to spare")
	})
	z.Apply(spec(100))
	z.WaitState("db", api.WorkloadReady)

	plan := z.Plan(spec(200))
	if !strings.Contains(plan.Effect.Summary, "grows the volumes of 1 pod in place; nothing restarts") || len(plan.Warnings) > 0 {
		t.Errorf("the plan says %q, and warns %q", plan.Effect.Summary, plan.Warnings)
	}
	z.ApplyPlan(plan)
	grown := z.WaitState("db", api.WorkloadReady)[0]
	w.run("fallocate -l 120M /data/more; fallocate -l 120M /files/more")
	w.writes()
	if grown.Pod != w.unit.Pod || grown.Revision != 4 || z.Volume("db.0.data").SizeMiB != 200 {
		t.Errorf("after growing, the unit is %+v and its volume %+v", grown, z.Volume("db.0.data"))
	}

	// A shared volume grows under another workload's pod, though its owner has none.
	other := startWriter(z, "other", writerSpec("other", 16, `, {"volume": "files", "workload": "db", "path": "/files"}`, ""))
	z.Scale("db", 0)
	z.WaitState("db", api.WorkloadReady)
	z.Apply(spec(400))
	z.Eventually(func() error {
		if size := z.Volume("db.files").SizeMiB; size != 400 {
			return fmt.Errorf("the shared volume has %d MiB", size)
		}
		return nil
	})
	other.run("fallocate -l 300M /files/more")
	other.writes()

	z.Stop()
	awaitMapped(z, 0)
	if log := z.Output(); strings.Contains(log, "cannot map") || strings.Contains(log, "cannot have the kernel keep") {
		t.Errorf("a volume did without device-mapper:\n%s", log)
	}
}
