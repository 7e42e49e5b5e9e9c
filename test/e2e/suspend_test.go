package e2e

import (
	"testing"

	"github.com/zero/zero/test/lab"

	"github.com/zero/zero/schemas/api"
)

// requireExit runs the command line, and gives what it printed on both streams.
func requireExit(z *lab.Zero, code int, args ...string) string {
	result := z.CLI(args...)
	if result.Code != code {
		z.Fatalf("zero %q: want status %d, got %+v", args, code, result)
	}
	return result.Stdout + result.Stderr
}

func TestSuspendRunAndSecretRollout(t *testing.T) {
	z := start(t)
	t.Run("a stateful service keeps its data", func(t *testing.T) {
		t.Parallel()
		z := z.For(t)
		db := func(version string) string {
			container := shell("db", "echo "+version+" >>/data/starts; "+stay, `"mounts": [{"path": "/data", "volume": "data"}]`,
				`"readiness": {"exec": {"command": ["grep", "-q", "`+version+`", "/data/starts"]}}`)
			return with(workload("db", container, `"volumes": {"data": {"size_mib": 16}}`), `"stateful": true`)
		}
		before := serve(z, "db", db("one"))[0]
		contains(t, requireExit(z, 0, "suspend", "db", "--wait"), "Suspended db.")
		contains(t, requireExit(z, 0, "status", "db"), "suspended: it runs nothing", "Unit 0: stopped")
		contains(t, requireExit(z, 1, "restart", "db"), "zero resume db")
		contains(t, requireExit(z, 1, "allocate", "db", "--wait"), "db is suspended")
		applied := z.CLIWithInput(db("two"), "apply", "-", "--yes", "--wait")
		equal(t, "the status of a wait", applied.Code, 1)
		contains(t, applied.Stdout+applied.Stderr, "it stays suspended", "revision 2", "nothing to wait for")

		contains(t, requireExit(z, 0, "resume", "db", "--wait"), "1 of 1 ready")
		after := z.Units("db")[0]
		equal(t, "unit", after.ID, before.ID)
		equal(t, "starts", output(t, z, "db", after, "cat /data/starts"), "one\ntwo")
	})
	t.Run("a run starts again", func(t *testing.T) {
		t.Parallel()
		z := z.For(t)
		container := shell("c", "[ ! -e /data/began ] || exit 0; trap 'exit 1' TERM; touch /data/began; echo up; sleep 1000 & wait",
			`"mounts": [{"path": "/data", "volume": "data"}]`)
		z.Apply(with(workload("slow", container, `"volumes": {"data": {"size_mib": 16}}`), `"kind": "job", "stateful": true`))
		z.WaitLog("slow", "run-1", "", "up")
		requireExit(z, 0, "suspend", "slow", "--wait")
		contains(t, requireExit(z, 1, "run", "slow"), "slow is suspended")
		contains(t, requireExit(z, 0, "resume", "slow", "--wait"), "Run run-1 of slow succeeded.")
	})
	t.Run("a run that has failed stays so", func(t *testing.T) {
		t.Parallel()
		z := z.For(t)
		z.Apply(with(workload("broken", shell("c", "exit 3")), `"kind": "job", "settings": {"retries": 0}`))
		requireExit(z, 3, "resume", "broken", "--wait")
		requireExit(z, 0, "suspend", "broken", "--wait")
		contains(t, requireExit(z, 3, "resume", "broken", "--wait"), "run-1")
	})
	t.Run("a run has its own arguments and variables", func(t *testing.T) {
		t.Parallel()
		z := z.For(t)
		z.PutSecret("token", []byte("sealed"))
		container := shell("c", `printf '[%s]' "$0" "$@" "$A" "$B" "$TOKEN"; echo; exit ${CODE:-0}`,
			`"args": ["stored"], "env": {"A": "a", "B": "b", "TOKEN": {"secret": "token"}}`)
		report := with(workload("report", container), `"kind": "job"`)
		z.Apply(report)
		z.WaitState("report", api.WorkloadSucceeded)
		contains(t, requireExit(z, 7, "run", "report", "--wait", "-e", "A=$(id), x=y", "-e", "CODE=7", "--", "--wait",
			"two words;", "", "$B"),
			"[--wait][two words;][][$B][$(id), x=y][b][sealed]\n")
		contains(t, requireExit(z, 0, "run", "report", "--wait", "-e", "TOKEN=open"), "[stored][a][b][open]\n")
		contains(t, requireExit(z, 0, "run", "report", "--wait"), "[stored][a][b][sealed]\n")
		contains(t, requireExit(z, 0, "status", "report"), "revision 1,", `arguments of c: "--wait" "two words;"`, `CODE="7"`)
		contains(t, requireExit(z, 1, "run", "report", "stray"), "-- before any arguments")

		requireExit(z, 7, "run", "report", "--wait", "-e", "CODE=7")
		again := z.CLIWithInput(report, "apply", "-", "--wait")
		contains(t, again.Stderr, "Run run-4 of report succeeded.")
	})
	t.Run("a secret is rolled out", func(t *testing.T) {
		t.Parallel()
		z := z.For(t)
		z.PutSecret("password", []byte("old"))
		serve(z, "app", workload("app",
			shell("app", stay, `"env": {"PW": {"secret": "password"}}, "readiness": {"exec": {"command": ["true"]}}`)))
		equal(t, "status", z.CLIWithInput("new", "secret", "set", "password", "--rollout", "--yes", "--wait").Code, 0)
		equal(t, "password", output(t, z, "app", z.Units("app")[0], "echo $PW"), "new")
	})
}
