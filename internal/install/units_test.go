package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

func TestSystemdAcceptsTheUnits(t *testing.T) {
	awkward := []string{`--allow-host-path=/a b/100%n/$HOME/"é"\`, "--oci-runtime=x\nUser=root ;"}
	for _, s := range []Settings{{AgentFlags: awkward}, {Control: true, ControlFlags: []string{"--listen=:7443"}},
		{Control: true, Outbound: Outbound{Proxy: "http://proxy.test"}}} {
		dir, args := t.TempDir(), []string{"verify", "--recursive-errors=no"}
		for _, unit := range s.units() {
			text, err := s.unitText(unit, lab.Path(t, "bin/zero"))
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, unit), text, 0o644)
			}
			if err != nil {
				t.Fatal(err)
			}
			if strings.Contains(string(text), "\nUser=root") {
				t.Errorf("a flag has added a line:\n%s", text)
			}
			args = append(args, filepath.Join(dir, unit))
		}
		// It only warns of a setting that it cannot read.
		if said, err := exec.Command("systemd-analyze", args...).CombinedOutput(); err != nil || strings.Contains(string(said), "zero-") {
			t.Errorf("%+v: %v: %s", s, err, said)
		}
	}
}

func TestAFlagIsOneWordInWhichNothingExpands(t *testing.T) {
	if got, want := quote("--a=b c%n$X\"\\\n"), `"--a=b c%%n$$X\"\\\n"`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestAPurgeEmptiesADiskOfItsOwnAndGoesThroughNoOtherMount(t *testing.T) {
	dir := t.TempDir()
	script := func(text string) string {
		said, err := exec.Command("sh", "-ec", "cd $0; "+text, dir).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, said)
		}
		return string(said)
	}
	script("mkdir -p zero/control zero/node other; mount -t tmpfs none zero/node; mkdir zero/node/bound; " +
		"touch zero/control/db zero/node/data zero/x other/precious; mount --bind other zero/node/bound")
	if err := purge(dir+"/zero", dir+"/zero/control", dir+"/zero/node"); err != nil {
		t.Fatal(err)
	}
	if left := script("find . | sort | xargs; umount zero/node"); left != ". ./other ./other/precious ./zero ./zero/node\n" {
		t.Fatalf("what is left: %s", left)
	}
}
