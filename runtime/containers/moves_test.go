package containers

import (
	"os"
	"testing"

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
