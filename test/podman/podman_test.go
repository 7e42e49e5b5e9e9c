//go:build podman

// Package podman runs the same images under Podman and under Zero, and compares what their processes see and may do.
package podman

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// A testCase is an image that prints what it sees, and how to run it.
type testCase struct {
	image image.Image
	// These override the image, as the container's fields do.
	user          string
	command, args []string
	// volume is where a new volume is mounted.
	volume string
	// allowSetuid is for Zero alone: Podman always allows it.
	allowSetuid bool
	// A server runs until its stop signal, which it gets once it has printed "started".
	server bool
	// both are lines that both engines must give, so that no case passes by failing in the same way twice.
	both []string
	// Every line that only one engine gives is in one of the differences.
	differences []difference
}

// A difference is deliberate.
type difference struct {
	// topic starts its row of the table in docs/images.md.
	topic        string
	podman, zero []string
}

func TestImagesBehaveAsUnderPodman(t *testing.T) {
	p, z := startPodman(t), lab.Start(t, lab.Options{})
	manual := string(must.Get(os.ReadFile(lab.Path(t, "docs/images.md"))))
	for name, c := range allCases(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.image.Name = "localhost/" + name + ":1"
			underPodman, underZero := p.run(t, name, c), runUnderZero(t, z.For(t), name, c)
			if len(c.both) == 0 && len(c.differences) == 0 {
				t.Error("the case expects nothing")
			}
			if missing := without(c.both, underZero); len(missing) > 0 {
				t.Errorf("Zero's outcome lacks %q:\n%s", missing, strings.Join(underZero, "\n"))
			}
			var onlyPodman, onlyZero []string
			for _, d := range c.differences {
				onlyPodman, onlyZero = append(onlyPodman, d.podman...), append(onlyZero, d.zero...)
				if !strings.Contains(manual, "\n| "+d.topic+" |") {
					t.Errorf("docs/images.md does not list the difference %q", d.topic)
				}
			}
			sameLines(t, "Podman", without(underPodman, underZero), onlyPodman)
			sameLines(t, "Zero", without(underZero, underPodman), onlyZero)
		})
	}
}

// without takes one line away for each of the others. Order does not count, as output and errors have none between them.
func without(lines, others []string) []string {
	lines = slices.Clone(lines)
	for _, other := range others {
		if i := slices.Index(lines, other); i >= 0 {
			lines = slices.Delete(lines, i, i+1)
		}
	}
	return lines
}

func sameLines(t *testing.T, engine string, got, deliberate []string) {
	t.Helper()
	for _, line := range without(got, deliberate) {
		t.Errorf("only %s gives %q", engine, line)
	}
	for _, line := range without(deliberate, got) {
		t.Errorf("%s alone was to give %q", engine, line)
	}
}
