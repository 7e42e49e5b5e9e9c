package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/runtime/images"
	"github.com/zero/zero/runtime/tools"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// A debugger has limits of its own, so that nothing it runs can exhaust its target's.
var debuggerLimits = spec.Limits{CPU: 1, MemoryMiB: 512, Processes: 512, DiskMiB: 4096}

const maxDebuggers = 4

// Paths inside a debugger.
const (
	targetInside    = "/target"
	targetEnvInside = "/target.env"
	lifelineInside  = "/dev/.zero/lifeline"
)

// debuggers lists those of a pod. They are not journalled: each ends with the agent, and the next agent's sweep removes the rest.
type debuggers struct {
	mutex sync.Mutex
	// digests has the digest of each one's image, or "", by the id of its container.
	digests map[string]string
}

func (d *debuggers) add(pod, digest string) (id string, _ error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if len(d.digests) >= maxDebuggers {
		return "", api.Errorf(api.Conflict, "the pod has %d debuggers already, which is the most: end one of them", maxDebuggers)
	}
	if d.digests == nil {
		d.digests = map[string]string{}
	}
	id = pod + "-debug-" + strings.ToLower(rand.Text()[:8])
	d.digests[id] = digest
	return id, nil
}

func (d *debuggers) remove(id string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	delete(d.digests, id)
}

// Debuggers gives the digest of each debugger's image, or "", by the id that its container and its directory have.
func (w *Worker) Debuggers() map[string]string {
	w.debuggers.mutex.Lock()
	defer w.debuggers.mutex.Unlock()
	return maps.Clone(w.debuggers.digests)
}

// debugger is a container of tools beside one of a pod's.
type debugger struct {
	*Runner
	pod    *snapshot
	target int
	id     string
	// image is nil for the node's own tools.
	image *images.Image
}

// Debug runs a command beside a container, and gives its exit code.
func (w *Worker) Debug(ctx context.Context, request *link.DebugCall, command containers.Command) (code int, err error) {
	d := debugger{Runner: w.runner}
	var digest string
	if request.Image != nil {
		digest = request.Image.Digest
	}
	d.id, err = w.debuggers.add(w.Pod().ID, digest)
	if err != nil {
		return 0, err
	}
	defer w.debuggers.remove(d.id)
	if request.Image != nil {
		d.image, err = w.pullTools(ctx, request, command)
		if err != nil {
			return 0, err
		}
	}
	d.pod = w.saved.Load() // only now, as the container may have restarted during the pull
	d.target, err = d.pod.runningContainer(request.Container)
	if err != nil {
		return 0, err
	}
	defer d.remove(context.WithoutCancel(ctx))
	code, err = d.run(ctx, command)
	switch {
	case errors.Is(err, containers.ErrTargetEnded):
		return api.ExitUnknown, api.Errorf(api.Conflict, "container %s has ended, and the debugger with it: see zero status for why",
			request.Container)
	case err != nil:
		return api.ExitUnknown, api.Errorf(api.Unavailable, "the debugger failed: %v", err)
	case code == containers.ExitKilled && d.Runtime.OOMKills(d.id) > 0:
		command.Note(fmt.Sprintf("the debugger ran out of memory: it has %d MiB", debuggerLimits.MemoryMiB))
	}
	return code, nil
}

func (w *Worker) pullTools(ctx context.Context, request *link.DebugCall, command containers.Command) (*images.Image, error) {
	announce := sync.OnceFunc(func() {
		if command.Terminal != nil {
			command.Note("pulling " + request.Image.Image)
		}
	})
	container := &spec.Container{Image: request.Image.Image, Resolved: request.Image}
	if err := w.provisioner.pull(ctx, w.saved.Load(), container, request.Login, func(string) { announce() }); err != nil {
		return nil, api.Errorf(api.Unavailable, "%v", err)
	}
	return w.runner.Images.Get(ctx, request.Image.Digest)
}

// path lies beside the pod's directory and not in it, so that the pod's teardown need not wait for a debugger's.
func (d *debugger) path(parts ...string) string {
	return filepath.Join(d.pod.Layout.Volatile(host.Pods), d.id, filepath.Join(parts...))
}

func (d *debugger) root() fsutil.Owner {
	return fsutil.Owner{UID: d.pod.sandbox().HostID, GID: d.pod.sandbox().HostID}
}

func (d *debugger) run(ctx context.Context, command containers.Command) (int, error) {
	if err := fsutil.MakeDir(d.path(), 0o710, fsutil.Owner{GID: d.root().GID}); err != nil {
		return 0, err
	}
	if err := d.writeTargetEnv(ctx); err != nil {
		return 0, err
	}
	lifeline, err := d.openLifeline()
	if err != nil {
		return 0, err
	}
	defer lifeline.Close()
	// A family of its own gives it a shim of its own, whose death ends no pod.
	container := &containers.Spec{
		ID: d.id, Pod: d.pod.Pod.ID, Family: d.id, Sandbox: d.pod.sandbox(), Limits: debuggerLimits, ShmMiB: 64,
		Disk: d.path("disk"), Etc: d.pod.etc(), AddFiles: func(root string) error { return d.addFiles(ctx, root) },
		Binds: []containers.Bind{
			{Source: d.pod.Layout.Volatile(host.Init), Target: initInside, ReadOnly: true},
			{Source: d.path("lifeline"), Target: lifelineInside, ReadOnly: true},
			{Source: d.path("private", "env"), Target: targetEnvInside, ReadOnly: true},
		},
	}
	// It gets none of the target's variables, which could name programs or libraries that the target controls.
	var imageEnv []string
	if d.image != nil {
		container.Layers, imageEnv = d.image.Layers, d.image.Env
	}
	container.Env = d.pod.environment(&spec.Container{}, imageEnv, "/root")
	command.Argv = slices.Concat([]string{initInside, "--debug", lifelineInside, "--"}, command.Argv)
	return d.Runtime.Debug(ctx, container, d.pod.Pod.RunID(d.target), command, lifeline)
}

// openLifeline makes the FIFO that zero-init watches. Only the agent can write to it, so it closes however the agent ends.
func (d *debugger) openLifeline() (io.Closer, error) {
	if err := unix.Mkfifo(d.path("lifeline"), 0o644); err != nil {
		return nil, err
	}
	return os.OpenFile(d.path("lifeline"), os.O_RDWR, 0)
}

// writeTargetEnv lists the variables that the target was started with, since many servers overwrite those that /proc shows.
func (d *debugger) writeTargetEnv(ctx context.Context) error {
	c := &d.pod.Pod.Spec.Containers[d.target]
	image, err := d.Images.Get(ctx, c.Resolved.Digest)
	if err != nil {
		return err
	}
	_, home, err := image.User(c.RunAs())
	if err != nil {
		return err
	}
	variables := d.pod.environment(c, image.Env, home)
	if hasSecretEnv(c) {
		secret, err := os.ReadFile(d.pod.privatePath(d.target, "env"))
		if err != nil {
			return err
		}
		variables = append(variables, strings.Split(strings.TrimSuffix(string(secret), "\x00"), "\x00")...)
	}
	lines := map[string]string{} // a secret replaces the image's variable of its name
	for _, variable := range variables {
		name, _, _ := strings.Cut(variable, "=")
		lines[name] = variable + "\n"
	}
	if err := fsutil.MountUnswappable(d.path("private")); err != nil {
		return err
	}
	return fsutil.Create(d.path("private", "env"), []byte(strings.Join(slices.Sorted(maps.Values(lines)), "")), 0o400, d.root())
}

func (d *debugger) addFiles(ctx context.Context, root string) error {
	if d.image == nil {
		if err := tools.Install(ctx, root, d.root()); err != nil {
			return fmt.Errorf("cannot copy the node's tools: %w; name others with --image", err)
		}
	}
	target := filepath.Join(root, targetInside)
	return errors.Join(os.RemoveAll(target), os.Symlink("/proc/1/root", target), os.Lchown(target, d.root().UID, d.root().GID))
}

// remove undoes run, however far that came. What it cannot remove is left to the node's sweep.
func (d *debugger) remove(ctx context.Context) {
	if err := errors.Join(d.Runtime.Remove(ctx, d.id), d.Disks.Remove(d.path("disk")), fsutil.Remove(d.path())); err != nil {
		slog.Info("leaving a debugger to the next sweep", "workload", d.pod.Assignment.Workload, "container", d.id, "error", err)
	}
}
