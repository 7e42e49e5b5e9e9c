package main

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

func TestDemoAnswersAndCleansUp(t *testing.T) {
	host := lab.NewHost(t)
	// The script keeps its state beside itself, so it runs in a stand-in for the repository.
	for _, name := range []string{"bin", "examples", "scripts"} {
		if err := os.Symlink(lab.Path(t, name), filepath.Join(host.Dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Mkdir(host.Dir+"/.build", 0o755); err != nil {
		t.Fatal(err)
	}
	if output, err := exec.Command("go", "run", "./pack", host.Dir+"/.build/hello.tar").CombinedOutput(); err != nil {
		t.Fatalf("packing: %v: %s", err, output)
	}
	before, err := lab.HostResources(host)
	if err != nil {
		t.Fatal(err)
	}
	for _, run := range []string{"first", "second"} {
		output, err := host.Command(host.Dir + "/scripts/demo").CombinedOutput()
		if err != nil || !strings.Contains(string(output), "Hello from ") {
			t.Fatalf("the %s run: %v\n%s", run, err, output)
		}
		after, err := lab.HostResources(host)
		if left := after.Minus(before); err != nil || len(left) > 0 {
			t.Fatalf("the %s run left %q, %v\n%s", run, left, err, output)
		}
	}
}
