package containers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/zero/zero/runtime/sandbox"
	"github.com/zero/zero/schemas/spec"
)

// Try runs a static program to success under an OCI runtime, confined as a
// pod's container is. The sandbox's directory serves as the bundle.
func Try(ctx context.Context, runtimePath, cgroupParent string, box sandbox.Sandbox, program string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	const id = "self-test"
	r := &Runtime{
		ociRuntime: inspectOCIRuntime(ctx, runtimePath), cgroups: findCgroups(cgroupParent),
		appArmor: AppArmorProfile(cgroupParent).loadIfAllowed(ctx),
	}
	config, err := r.ociSpec(ctx, &Spec{
		ID: id, Sandbox: box, Disk: box.Dir, Argv: []string{"/program"}, Dir: "/", ShmMiB: 1,
		Limits: spec.Limits{CPU: 1, MemoryMiB: 64, Processes: 64},
		Binds:  []Bind{{Source: program, Target: "/program", ReadOnly: true}},
	})
	if err != nil {
		return err
	}
	text, err := json.Marshal(config) // as containerd writes it
	if err != nil {
		return err
	}
	rootfs := config.Root.Path
	if err := errors.Join(
		os.WriteFile(filepath.Join(box.Dir, "config.json"), text, 0o600), os.MkdirAll(rootfs, 0o755),
		os.Chown(rootfs, box.HostID, box.HostID),
	); err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, runtimePath, "--root", filepath.Join(box.Dir, "state"), "run", "--bundle", box.Dir,
		id).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return errors.Join(err, r.cgroups.remove(ctx, id))
}
