package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/test/lab"
)

func TestAFailedApplyGivesTheCauseAndTheNextStep(t *testing.T) {
	z := start(t)
	for name, test := range map[string]struct {
		spec string
		want []string
	}{
		"missing image": {workload("a", `{"name": "c", "image": "127.0.0.1:1/nowhere:1"}`), []string{"nowhere:1", "zero image push"}},
		"wrong command": {workload("b", `{"name": "c", "image": "busybox:lab", "command": ["/bin/sever"]}`),
			[]string{"/bin/sever", "such file", `"command"`}},
		"wrong user": {workload("c", shell("c", stay, `"user": "postgres"`)), []string{"postgres", `set "user"`}},
		"crash loop": {workload("d", shell("c", "echo no database >&2; exit 3")),
			[]string{"keeps exiting", "code 3", "no database", "zero logs"}},
		"no fit": {workload("e", shell("c", stay, `"limits": {"memory_mib": 16000000}`)), []string{"16000000 MiB", "memory_mib"}},
	} {
		t.Run(name, func(t *testing.T) {
			result := z.For(t).CLIWithInput(test.spec, "apply", "--yes", "--wait", "-")
			equal(t, "exit code", result.Code, 1)
			t.Log(result.Stderr)
			contains(t, result.Stderr, test.want...)
		})
	}
}

func TestAMachineThatCannotRunPodsIsToldWhy(t *testing.T) {
	t.Parallel()
	const hideRuntimes = `for p in $(which -a runc crun) /usr/sbin/runc; do [ ! -x $p ] || mount --bind /dev/null $p; done; exec "$@"`
	const onRamfs = `for dir; do :; done; mkdir -p "$dir/node"; mount -t ramfs none "$dir/node"; exec "$@"`
	for name, test := range map[string]struct{ wrapper, want []string }{
		"no root": {[]string{"setpriv", "--reuid=65534", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"},
			[]string{"needs root", "sudo"}},
		"no runc": {[]string{"sh", "-c", hideRuntimes, "sh"}, []string{"runc", "apt install"}},
		"old kernel with no ID-mapped mounts": {[]string{"setarch", "--uname-2.6", "sh", "-c", onRamfs, "sh"},
			[]string{"Linux 2.6", "5.19", "newer"}},
	} {
		t.Run(name, func(t *testing.T) {
			host := lab.NewHost(t)
			args := append(test.wrapper[1:], lab.Path(t, "bin/zero"), "dev", "--dir", filepath.Join(host.Dir, "zero"))
			text, err := host.Command(test.wrapper[0], args...).CombinedOutput()
			cause, _, _ := strings.Cut(string(text), "zero: zero agent did not start")
			if _, failed := err.(*exec.ExitError); !failed || strings.Count(cause, "\n") != 1 { //nolint:errorlint // never wrapped
				t.Errorf("want one line and a failure, got %v:\n%s", err, text)
			}
			contains(t, cause, test.want...)
		})
	}
}

func TestASecondZeroInTheSameFolderIsRefusedAndHarmsNothing(t *testing.T) {
	z := start(t)
	unit := serve(z, "app", workload("app", shell("app", stay)))[0]
	contains(t, z.CLI("dev", "--dir", z.Dir).Stderr, "another zero dev")
	contains(t, z.CLI("agent", "--dir", z.Dir+"/node").Stderr, "another agent")
	equal(t, "exec", z.CLI("exec", "app", "--unit", unit.Key, "--", "echo", "alive").Stdout, "alive\n")
}
