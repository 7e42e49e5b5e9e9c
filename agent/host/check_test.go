package host

import (
	"os"
	"path/filepath"
	"testing"
)

// The kernel's own setting is the whole machine's, so a file stands in for it.
func TestTheInotifyLimitIsRaisedAndNeverLowered(t *testing.T) {
	path := filepath.Join(t.TempDir(), "max_user_instances")
	for present, want := range map[string]string{"128\n": "8192", "65536\n": "65536\n"} {
		if err := os.WriteFile(path, []byte(present), 0o600); err != nil {
			t.Fatal(err)
		}
		err := raiseInotifyLimit(path)
		if got, _ := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("%q became %q: %v", present, got, err)
		}
	}
}
