package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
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
	for _, run := range []string{"first", "second", "crowded"} {
		want := []string{"$ curl http://hello.localhost/\nHello from "}
		if run == "crowded" {
			other := must.Get(host.Listen("tcp", "127.0.0.1:80"))
			defer other.Close()
			want = []string{"Another program has port 80", ":8080/\nHello from "}
		}
		output, err := host.Command(host.Dir + "/scripts/demo").CombinedOutput()
		if err != nil || slices.ContainsFunc(want, func(words string) bool { return !strings.Contains(string(output), words) }) {
			t.Fatalf("the %s run: %v\n%s", run, err, output)
		}
		after, err := lab.HostResources(host)
		if left := after.Minus(before); err != nil || len(left) > 0 {
			t.Fatalf("the %s run left %q, %v\n%s", run, left, err, output)
		}
	}
}
