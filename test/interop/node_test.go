//go:build interop

package interop

import (
	"os/exec"
	"testing"

	"github.com/zero/zero/test/lab"
)

// nodeProgram is the machine's Node.js, or else the one that make test-interop has installed.
func nodeProgram(t *testing.T) string {
	if path, err := exec.LookPath("node"); err == nil {
		return path
	}
	return lab.Path(t, ".build/interop/bin/node")
}
