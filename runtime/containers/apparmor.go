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

const nestedSuffix = ".nested"

// nested is the profile for pods that make user namespaces. It is loaded when the first of them starts.
func (p AppArmorProfile) nested() AppArmorProfile {
	if p == "" {
		return ""
	}
	return p + nestedSuffix
}

func (p AppArmorProfile) text() (string, error) {
	text, err := apparmor.DumpDefaultProfile(string(p))
	if strings.HasSuffix(string(p), nestedSuffix) {
		// The profile names version 3 of the policy's language, under which making a user namespace needs no rule.
		text = strings.Replace(text, "  deny mount,\n", "  mount,\n  pivot_root,\n", 1)
	}
	return strings.TrimSuffix(strings.TrimSpace(text), "}") + extraAppArmorRules + "}\n", err
}

// Load puts the profile into the kernel, in place of any of the same name.
func (p AppArmorProfile) Load(ctx context.Context) error {
	parser, err := findAppArmorParser()
	if err != nil {
		return err
	}
	text, err := p.text()
	if err != nil {
		return err
	}
	load := exec.CommandContext(ctx, parser, "--replace", "--skip-cache")
	load.Stdin = strings.NewReader(text)
	if output, err := load.CombinedOutput(); err != nil {
		return fmt.Errorf("loading the AppArmor profile %s: %w: %s", p, err, bytes.TrimSpace(output))
	}
	return nil
}

// Unload removes the profile and that for nested pods, as far as the kernel has them.
func (p AppArmorProfile) Unload() error { return errors.Join(p.unload(), p.nested().unload()) }

func (p AppArmorProfile) unload() error {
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
