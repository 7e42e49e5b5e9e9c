package containers

import (
	"maps"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/zero/zero/internal/must"
)

// The profile is containerd's with one line replaced, which a new release of containerd may write otherwise.
func TestOnlyTheProfileOfNestedPodsAllowsMounts(t *testing.T) {
	plain, nested := must.Get(AppArmorProfile("zero.a").text()), must.Get(AppArmorProfile("zero.a").nested().text())
	if !strings.Contains(plain, "deny mount,") || strings.Contains(nested, "deny mount") || !strings.Contains(nested, "pivot_root,") {
		t.Errorf("the profiles are:\n%s\n%s", plain, nested)
	}
}

func TestANestedPodCanMakeNoCgroups(t *testing.T) {
	linux := &specs.Linux{Seccomp: &specs.LinuxSeccomp{}, Resources: &specs.LinuxResources{}}
	allowNesting(linux, false)
	if linux.Resources.Unified != nil {
		t.Errorf("cgroup v1 gets %v, which its runtimes refuse", linux.Resources.Unified)
	}
	linux.Resources.Unified = map[string]string{"cpu.weight": "200"}
	allowNesting(linux, true)
	if got := linux.Resources.Unified; !maps.Equal(got, map[string]string{"cpu.weight": "200", "cgroup.max.descendants": "0"}) {
		t.Errorf("cgroup v2 gets %v", got)
	}
}
