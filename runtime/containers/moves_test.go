package containers

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

func TestPrimingFindsItsCgroupAndStaysThere(t *testing.T) {
	c := findCgroups("unused")
	if file, found := c.ownMembers(); !found {
		t.Fatalf("%q does not list this process", file)
	}
	before, _ := os.ReadFile("/proc/self/cgroup")
	c.primeMoves(t.Context())
	if after, _ := os.ReadFile("/proc/self/cgroup"); string(after) != string(before) {
		t.Errorf("the process went from\n%sto\n%s", before, after)
	}
}

// BenchmarkCgroupMove gives the median time of the move that an OCI runtime makes on an otherwise idle node.
func BenchmarkCgroupMove(b *testing.B) {
	const idle, runtimeStart = 200 * time.Millisecond, 30 * time.Millisecond
	c := findCgroups("unused")
	file, _ := c.ownMembers()
	for _, name := range []string{"plain", "primed"} {
		b.Run(name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				time.Sleep(idle)
				stop := func() {}
				if name == "primed" {
					stop = c.startPriming(b.Context())
				}
				time.Sleep(runtimeStart)
				start := time.Now()
				must.Do(b, os.WriteFile(file, []byte("0"), 0))
				took = append(took, time.Since(start))
				stop()
			}
			slices.Sort(took)
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "ms/move")
		})
	}
}
