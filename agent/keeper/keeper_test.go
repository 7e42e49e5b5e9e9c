package keeper

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/zero/zero/runtime/logs"
)

// An upgrade suspends every capture that is listed, after it has stopped DNS.
func TestACaptureThatDoesNotStartIsNotListed(t *testing.T) {
	k := &keeper{dir: Dir(t.TempDir()), captures: map[string]*logs.Capture{}}
	if err := errors.Join(os.MkdirAll(k.dir.FIFO("run", logs.Stderr), 0o700),
		os.WriteFile(k.dir.configFile("run"), fmt.Appendf(nil, `{"log_dir": %q}`, t.TempDir()), 0o600)); err != nil {
		t.Fatal(err)
	}
	if err := k.start("run"); err == nil || len(k.captures) != 0 {
		t.Errorf("with a directory in place of a FIFO: got %v, and the captures %v", err, k.captures)
	}
}
