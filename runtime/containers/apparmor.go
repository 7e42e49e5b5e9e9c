package containers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"

	"github.com/containerd/containerd/v2/contrib/apparmor"
)

const appArmorFS = "/sys/kernel/security/apparmor"

// The causes for which a machine cannot have an AppArmor profile.
var (
	ErrNoAppArmor       = errors.New("the kernel has no AppArmor, or it is off")
	ErrNoAppArmorParser = errors.New("the kernel has AppArmor, but apparmor_parser is missing")
)

// Where the OCI runtime has a profile of its own, as on Ubuntu, a container may get both stacked, and containerd's rules
// would then keep its processes from signalling each other. The PID namespace and the pod's own user IDs bound these anyway.
const extraAppArmorRules = "  signal,\n  ptrace,\n"

// AppArmorProfile names the profile of one node's containers. Without one, the host's profiles would attach to their programs by path.
type AppArmorProfile string

// Load puts the profile into the kernel, in place of any of the same name.
func (p AppArmorProfile) Load(ctx context.Context) error {
	parser, err := findAppArmorParser()
	if err != nil {
		return err
	}
	text, err := apparmor.DumpDefaultProfile(string(p))
	if err != nil {
		return err
	}
	load := exec.CommandContext(ctx, parser, "--replace", "--skip-cache")
	load.Stdin = strings.NewReader(strings.TrimSuffix(strings.TrimSpace(text), "}") + extraAppArmorRules + "}\n")
	if output, err := load.CombinedOutput(); err != nil {
		return fmt.Errorf("loading the AppArmor profile %s: %w: %s", p, err, bytes.TrimSpace(output))
	}
	return nil
}

// Unload removes the profile, if the kernel has it.
func (p AppArmorProfile) Unload() error {
	if !p.isLoaded() {
		return nil
	}
	return os.WriteFile(appArmorFS+"/.remove", []byte(p), 0)
}

func (p AppArmorProfile) isLoaded() bool {
	list, _ := os.ReadFile(appArmorFS + "/profiles") // absent without AppArmor
	return strings.Contains("\n"+string(list), "\n"+string(p)+" (")
}

// loadIfAllowed gives the empty profile if the machine refuses it, as one that is itself a container may.
// A parser that was killed, as for time on a busy machine, has refused nothing, so ensure tries again.
func (p AppArmorProfile) loadIfAllowed(ctx context.Context) AppArmorProfile {
	err := p.Load(ctx)
	if exit, ran := errors.AsType[*exec.ExitError](err); ran && exit.Exited() {
		slog.Warn("pods run without an AppArmor profile", "error", err)
		return ""
	}
	return p
}

// ensure gives the name to start a process with, which is empty if the machine lacks AppArmor.
// The parser may have been installed, or the profile removed by aa-remove-unknown, since the agent started.
func (p AppArmorProfile) ensure(ctx context.Context) (string, error) {
	if p == "" || p.isLoaded() {
		return string(p), nil
	}
	err := p.Load(ctx)
	if lacksAppArmor(err) {
		return "", nil
	}
	return string(p), err
}

func lacksAppArmor(err error) bool {
	return errors.Is(err, ErrNoAppArmor) || errors.Is(err, ErrNoAppArmorParser)
}

func findAppArmorParser() (string, error) {
	if enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled"); !bytes.HasPrefix(enabled, []byte("Y")) {
		return "", ErrNoAppArmor
	}
	for _, name := range []string{"apparmor_parser", "/sbin/apparmor_parser"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", ErrNoAppArmorParser
}
