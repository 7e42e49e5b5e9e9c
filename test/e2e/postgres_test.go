package e2e

import (
	"bytes"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// database is a PostgreSQL workload, with clients on its host that outlive its pods.
type database struct {
	t       *testing.T
	z       *lab.Zero
	command func(string, ...string) *exec.Cmd
	unit    api.Unit
	// committed counts the transactions that a client has been told are committed.
	committed int
}

func postgres(version string, sizeMiB int, more ...string) string {
	return stateful("db", fmt.Sprintf(`{"name": "db", "image": "postgres:lab", "env": {"VERSION": %q},
		"args": ["-c", "shared_buffers=16MB"],
		"readiness": {"exec": {"command": ["pg_isready"]}}, "mounts": [{"volume": "data", "path": %q}]}`, version, lab.PostgresData),
		sizeMiB, more...)
}

func (d *database) ready() {
	d.t.Helper()
	d.unit = d.z.WaitState("db", api.WorkloadReady)[0]
}

func (d *database) client(program string, args ...string) *exec.Cmd {
	return d.command(program, append([]string{"--host", d.unit.Address.String()}, args...)...)
}

func (d *database) run(program string, args ...string) string {
	d.t.Helper()
	output, err := d.client(program, args...).CombinedOutput()
	if err != nil {
		d.z.Fatalf("%s %q: %v: %s", program, args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (d *database) number(query string) int {
	d.t.Helper()
	number, err := strconv.Atoi(d.run("psql", "-Atc", query))
	if err != nil {
		d.t.Fatal(err)
	}
	return number
}

func (d *database) rows() int { return d.number("select count(*) from pgbench_history") }

// underLoad does something while pgbench writes. That must end the database's process, and so pgbench.
func (d *database) underLoad(do func()) {
	d.t.Helper()
	before := d.rows()
	var output bytes.Buffer
	load := d.client("pgbench", "--no-vacuum", "--client", "2", "--time", "90")
	load.Stdout, load.Stderr = &output, &output
	if err := load.Start(); err != nil {
		d.t.Fatal(err)
	}
	d.z.Eventually(func() error {
		if rows := d.rows(); rows < before+50 {
			return fmt.Errorf("pgbench has written %d rows", rows-before)
		}
		return nil
	})
	do()
	_ = load.Wait() // its server has gone
	processed := regexp.MustCompile(`actually processed: (\d+)`).FindStringSubmatch(output.String())
	if processed == nil {
		d.t.Fatalf("pgbench: %s", &output)
	}
	count, _ := strconv.Atoi(processed[1])
	d.committed = before + count
}

// check holds the database to what it has promised, and to pgbench's books.
func (d *database) check(after string, leastRows int) {
	d.t.Helper()
	if rows := d.rows(); rows < leastRows {
		d.t.Errorf("after %s: %d rows of the %d that were committed", after, rows, leastRows)
	}
	equal(d.t, "different totals after "+after,
		d.number(`select count(distinct total) from (select sum(abalance) total from pgbench_accounts union all
		select sum(tbalance) from pgbench_tellers union all select sum(bbalance) from pgbench_branches union all
		select sum(delta) from pgbench_history) books`), 1)
}

func TestPostgresKeepsEveryCommittedRow(t *testing.T) {
	z := start(t)
	z.Push(lab.Postgres(t))
	d := &database{t: t, z: z, command: lab.PostgresOnHost(t, z.Host)}
	contains(t, strings.Join(z.Plan(workload("db", `{"name": "db", "image": "postgres:lab"}`)).Warnings, "\n"),
		`VOLUME at "`+lab.PostgresData)
	equal(t, "warnings with a volume", len(z.Plan(postgres("1", 256)).Warnings), 0)
	z.Apply(postgres("1", 256))
	d.ready()
	d.run("pgbench", "--initialize", "--quiet")

	for _, change := range []struct {
		name string
		do   func()
	}{
		{"a rollout that grows the volume", func() { z.Apply(postgres("2", 320)) }},
		{"a rollback", func() { z.ApplyPlan(lab.Call(z, api.PlanRollback, lab.At("db"), api.Rollback{})) }},
		{"kill -9", func() {
			for _, process := range z.PodProcesses() {
				_ = syscall.Kill(process.PID, syscall.SIGKILL) // the rest die with the first
			}
			lastExit(z, "db")
		}},
		{"deleting the workload", func() {
			z.Delete("db")
			z.Apply(postgres("3", 320, adopting))
		}},
	} {
		d.underLoad(change.do)
		d.ready()
		d.check(change.name, d.committed)
	}
	equal(t, "size", z.Volume("db.0.data").SizeMiB, 320)

	var before, after int
	d.underLoad(func() {
		before = d.rows()
		z.Snapshot("db.0.data", "loaded")
		after = d.rows()
		d.run("psql", "-c", "create table later ()")
		succeeds(t, z, "volume", "restore", "db.0.data", "loaded", "--confirm", "db.0.data")
	})
	d.ready()
	d.check("a restore", before)
	if rows := d.rows(); rows > after+2 { // each client may have had a commit on the disk that was not yet visible
		t.Errorf("the snapshot has %d rows, and there were %d just after it", rows, after)
	}
	equal(t, "tables made after the snapshot", d.number("select count(*) from pg_tables where tablename = 'later'"), 0)
	d.run("pg_amcheck", "--install-missing", "--heapallindexed", "postgres")
}
