package containers

import (
	"context"
	"fmt"
	"os/exec"
)

// ociRuntime is runc or crun.
type ociRuntime struct {
	path string
	// readsIDMappings is set for runc from 1.2 on. It reads the mappings of a user namespace that it joins, and
	// has deprecated being given them too. Earlier releases and crun must be given them.
	readsIDMappings bool
}

func inspectOCIRuntime(ctx context.Context, path string) ociRuntime {
	version, _ := exec.CommandContext(ctx, path, "--version").Output() // a broken runtime is reported with each container
	return ociRuntime{path: path, readsIDMappings: readsIDMappings(string(version))}
}

func readsIDMappings(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "runc version %d.%d", &major, &minor)
	return err == nil && (major > 1 || major == 1 && minor >= 2)
}
