package main

import (
	"archive/tar"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"strconv"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
)

// withVolume makes a spec stateful, with a volume of this size at a path. A size of 0 means none.
func withVolume(s spec.Spec, sizeMiB int, path string) spec.Spec {
	s.Stateful, s.Settings.Rollout, s.Settings.AdoptVolumes = true, nil, true
	if sizeMiB > 0 {
		s.Pod.Volumes = map[string]spec.Volume{"data": {SizeMiB: sizeMiB}}
		s.Pod.Containers[0].Mounts = []spec.Mount{{Volume: "data", Path: path}}
	}
	return s
}

// importFiles makes a workload's first volume of so many files, a thousand to a directory, and gives its size.
func (z *zeroSide) importFiles(name string, files, fileBytes int) (sizeMiB int) {
	return z.importFilesOn("", name, files, fileBytes)
}

// importFilesOn is importFiles where the node must be named.
func (z *zeroSide) importFilesOn(node, name string, files, fileBytes int) (sizeMiB int) {
	sizeMiB = 64 + files*(fileBytes+8192)/(900<<10)
	archive, feed := io.Pipe()
	go func() {
		out, content := tar.NewWriter(feed), make([]byte, fileBytes)
		for i := range content {
			content[i] = byte(i | 1) // zeros would be left as holes
		}
		for i := range files {
			// Close has the error.
			_ = out.WriteHeader(&tar.Header{Name: fmt.Sprintf("%d/%d", i/1000, i), Mode: 0o644, Size: int64(fileBytes)})
			_, _ = out.Write(content)
		}
		feed.CloseWithError(out.Close())
	}()
	volume := name + ".0.data"
	started := z.zero.Import(volume, archive, "size_mib", strconv.Itoa(sizeMiB), "node", node)
	if failure := z.zero.WaitOperation(volume, started).Error; failure != "" {
		z.t.Fatalf("%s", failure)
	}
	return sizeMiB
}

// volumeStart takes turns between three workloads, so that a change in the machine's speed falls on all.
func volumeStart(t *trial) {
	z := t.side.(*zeroSide)
	sizes := map[string]int{"none": 0, "few": z.importFiles("few", 10, 1), "many": z.importFiles("many", t.Files, 1)}
	start := func(name string) float64 {
		took := milliseconds(func() {
			t.must(z.planAndApply(withVolume(z.spec(name, 1, 0), sizes[name], "/data")))
			t.must(t.awaitAnswer(z.zero.WaitUnit(name, "to have an address", func(u api.Unit) bool { return u.Address.IsValid() }).Address))
		})
		z.zero.Scale(name, 0)
		z.zero.WaitState(name, api.WorkloadReady)
		return took
	}
	t.rest()
	for range t.rounds {
		took := map[string][]float64{}
		for range 7 {
			for name := range sizes {
				took[name] = append(took[name], start(name))
			}
		}
		for _, name := range []string{"few", "many"} {
			t.record("volume-start-"+name, max(median(took[name])-median(took["none"]), 0.1)) // noise can make it negative
		}
	}
}

func snapshotPause(t *trial) {
	z := t.side.(*zeroSide)
	t.must(z.planAndApply(withVolume(z.spec("held", 1, 0), z.importFiles("held", t.DataMiB, 1<<20), "/data")))
	z.zero.WaitState("held", api.WorkloadReady)
	for range t.rounds {
		t.rest()
		t.record("snapshot-pause", float64(z.zero.Snapshot("held.0.data", "").PausedMS))
	}
}

// pgbench asks the same PostgreSQL in turn: in a pod with a volume, and on the host with a directory of the same disk.
func pgbench(t *trial) {
	z, command := t.side.(*zeroSide), lab.PostgresOnHost(t, t.host)
	z.zero.Push(lab.Postgres(t))
	t.must(z.planAndApply(withVolume(spec.Spec{Name: "db", Pod: spec.Pod{
		Containers: []spec.Container{{Name: "db", Image: "postgres:lab",
			Limits: spec.Limits{CPU: float64(t.machine.CPUs), MemoryMiB: 2048}}},
		Listens: []spec.Listen{{Name: "sql", Port: 5432}},
	}}, 4096, lab.PostgresData)))
	const nobody = 65534
	t.must(os.Mkdir(t.file("data"), 0o700))
	t.must(os.Chown(t.file("data"), nobody, nobody))
	lab.StartDaemon(t, command("env", "PGDATA="+t.file("data"), "sh", "-c", lab.PostgresScript), t.file("postgres.log"))
	servers := map[string]netip.Addr{"host": netip.MustParseAddr(hostAddress),
		"volume": z.zero.WaitState("db", api.WorkloadReady)[0].Address}
	for _, server := range servers {
		lab.Eventually(t, func() error { return runToEnd(command("pg_isready", "--host", server.String())) })
		t.must(runToEnd(command("pgbench", "--host", server.String(), "--initialize", "--scale", "10")))
	}
	rate := func(where string) float64 {
		t.rest()
		output, err := command("pgbench", "--host", servers[where].String(), "--client", "8", "--time",
			strconv.Itoa(t.Seconds)).CombinedOutput()
		found := regexp.MustCompile(`tps = ([\d.]+)`).FindSubmatch(output)
		if err != nil || found == nil {
			t.Fatalf("pgbench: %v: %s", err, output)
		}
		rate, _ := strconv.ParseFloat(string(found[1]), 64)
		t.record("pgbench-"+where, rate)
		return rate
	}
	for range t.rounds {
		t.record("pgbench-cost", rate("host")/rate("volume"))
	}
}
