package containers

import (
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
)

// The profile is containerd's with one line replaced, which a new release of containerd may write otherwise.
func TestOnlyTheProfileOfNestedPodsAllowsMounts(t *testing.T) {
	plain, nested := must.Get(AppArmorProfile("zero.a").text()), must.Get(AppArmorProfile("zero.a").nested().text())
	if !strings.Contains(plain, "deny mount,") || strings.Contains(nested, "deny mount") || !strings.Contains(nested, "pivot_root,") {
		t.Errorf("the profiles are:\n%s\n%s", plain, nested)
	}
}
