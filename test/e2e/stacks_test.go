package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

func TestAFailedMigrationStopsItsRolloutAndRunsAgain(t *testing.T) {
	z, dir := start(t), t.TempDir()
	write := func(name, text string) { must.Do(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	const listens = `"listens": [{"name": "http", "port": 80}]`
	serving := func(name, page string) string {
		return workload(name, shell("c", "mkdir /www; echo "+page+" >/www/index.html; exec httpd -f -h /www", `"reaper": true`), listens)
	}
	release := func(version string) {
		write("app.json", with(serving("app", version), `"settings": {"after": ["migrate"]}`))
		write("migrate.yaml", `
name: migrate
kind: job
pod:
  containers:
    - name: c
      image: busybox:lab
      command: [sh, -c, 'wget -qO- http://db/ | grep -x schema-$VERSION || { echo cannot migrate; exit 7; }']
      env: {VERSION: `+version+`}
  connects: [{workload: db, port: http}]
settings: {after: [db]}
`)
	}
	apply := func(args ...string) lab.Result {
		return z.CLI(append([]string{"apply", "--yes", "--wait"}, args...)...)
	}
	page := func() string { return z.Get(z.Units("app")[0], 80, "/") }

	write("db.json", serving("db", "schema-1"))
	write("old.json", serving("old", "old"))
	release("1")
	first := apply(dir)
	equal(t, "the first apply: "+first.Stderr, first.Code, 0)
	equal(t, "the page", page(), "1\n")

	release("2")
	failed := apply(dir)
	equal(t, "the migration's code", failed.Code, 7)
	contains(t, failed.Stdout, "cannot migrate\n")
	contains(t, failed.Stderr, "run run-2 of migrate failed", "Not rolled out, because of settings.after: app")
	equal(t, "the page meanwhile", page(), "1\n")
	alone := apply(filepath.Join(dir, "app.json"))
	equal(t, "the app alone", alone.Code, 1)
	contains(t, alone.Stderr, "revision 2 waits for migrate, and migrate has failed", "cannot migrate")
	equal(t, "a run with other arguments", z.CLI("run", "migrate", "--wait", "--env", "VERSION=1").Code, 0)
	contains(t, z.CLI("status", "app").Stdout, "revision 2 waits for migrate")

	equal(t, "the repair", z.Exec("db", z.Units("db")[0].Key, "", "sh", "-c", "echo schema-2 >/www/index.html").Code, 0)
	must.Do(t, os.Remove(filepath.Join(dir, "old.json")))
	again := apply(dir, "--prune")
	equal(t, "the next apply: "+again.Stderr, again.Code, 0)
	contains(t, again.Stdout, "runs again, since run-2 failed", "Deleted old.")
	equal(t, "the page afterwards", page(), "2\n")

	contains(t, apply(dir).Stdout, "Nothing to change.")
	equal(t, "runs", len(z.Units("migrate")), 4)
}
