//go:build podman

package podman

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// Both engines give each container these limits.
const (
	memoryMiB = 512
	processes = 4096
)

// started is the line after which a server is sent its stop signal.
const started = "started"

// outcome is a run's output and exit code, as lines.
func outcome(output string, code int) []string {
	return append(strings.FieldsFunc(output, func(r rune) bool { return r == '\n' }), fmt.Sprint("exit ", code))
}

// podman is Debian's Podman on a host of its own.
type podman struct {
	host *sealed.Host
	// loading keeps apart the loads of images, which share layers.
	loading sync.Mutex
}

const podmanConfig = `[containers]
default_ulimits = []
log_driver = "k8s-file"
seccomp_profile = "/usr/share/containers/seccomp.json"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "runc"
[network]
network_config_dir = "/run/networks"
`

const podmanStorage = `[storage]
driver = "overlay"
graphroot = "/var/lib/containers/storage"
runroot = "/run/containers/storage"
[storage.options.overlay]
# Some kernels have it by default.
mountopt = "nodev,redirect_dir=on"
`

// startPodman lays the unpacked packages under the host's /usr, since installing them would start services.
func startPodman(t *testing.T) *podman {
	p := &podman{host: lab.NewHost(t)}
	const packaged = ".build/debian/golang-github-containers-common/usr/share/containers/containers.conf"
	// Naming a configuration file turns Debian's off, and with it Debian's list of capabilities.
	_, capabilities, _ := strings.Cut(string(must.Get(os.ReadFile(lab.Path(t, packaged)))), "\ndefault_capabilities = ")
	capabilities, _, _ = strings.Cut(capabilities, "]")
	for name, text := range map[string]string{
		"containers.conf": strings.Replace(podmanConfig, "[engine]", "default_capabilities = "+capabilities+"]\n[engine]", 1),
		"storage.conf":    podmanStorage,
		"policy.json":     `{"default": [{"type": "insecureAcceptAnything"}]}`, // it loads only this test's archives
	} {
		must.Do(t, os.WriteFile(filepath.Join(p.host.Dir, name), []byte(text), 0o600))
	}
	mount := p.host.Command("sh", "-ec", `mkdir "$0/lib" /run/networks; mount --bind "$0/lib" /var/lib
		mount -t overlay -o ro,lowerdir=/usr:podman/usr:conmon/usr:golang-github-containers-common/usr overlay /usr`, p.host.Dir)
	mount.Dir = lab.Path(t, ".build/debian")
	if output, err := mount.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	p.must(t, "images") // the first command sets the store up
	return p
}

func (p *podman) call(t *testing.T, args ...string) lab.Result {
	var stdout, stderr bytes.Buffer
	cmd := p.host.Command("timeout", append([]string{"-s", "KILL", strconv.Itoa(int(2 * lab.Timeout.Seconds())), "podman"}, args...)...)
	cmd.Env = append(cmd.Env, "HOME="+p.host.Dir, "DISABLE_HC_SYSTEMD=true",
		"CONTAINERS_CONF="+filepath.Join(p.host.Dir, "containers.conf"),
		"CONTAINERS_STORAGE_CONF="+filepath.Join(p.host.Dir, "storage.conf"))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must.Do(t, err)
	}
	return lab.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

func (p *podman) must(t *testing.T, args ...string) lab.Result {
	t.Helper()
	result := p.call(t, args...)
	if result.Code != 0 {
		t.Fatalf("podman %q: %+v", args, result)
	}
	return result
}

// load uses Docker's format, since Podman reads a HEALTHCHECK from no other.
func (p *podman) load(t *testing.T, name string, built image.Image) {
	archive := lab.Archive(t, image.DockerSave, built)
	file := filepath.Join(p.host.Dir, name+".tar")
	must.Do(t, os.WriteFile(file, archive, 0o600))
	defer os.Remove(file)
	p.loading.Lock()
	defer p.loading.Unlock()
	p.must(t, "pull", "--signature-policy", filepath.Join(p.host.Dir, "policy.json"), "docker-archive:"+file)
}

func (p *podman) run(t *testing.T, name string, c testCase) []string {
	p.load(t, name, c.image)
	args := []string{"run", "--detach", "--name", name, "--pull", "never", "--network", "none", "--http-proxy=false",
		"--cpus", "1", "--memory", fmt.Sprint(memoryMiB, "m"), "--pids-limit", strconv.Itoa(processes), "--shm-size", "64m"}
	if c.volume != "" {
		args = append(args, "--volume", name+":"+c.volume)
	}
	if c.user != "" {
		args = append(args, "--user", c.user)
	}
	if c.command != nil {
		args = append(args, "--entrypoint", string(must.Get(json.Marshal(c.command))))
	}
	if result := p.call(t, append(append(args, c.image.Name), c.args...)...); result.Code != 0 {
		t.Logf("Podman did not start it: %s", result.Stderr)
		return outcome("", result.Code)
	}
	log := func() string {
		result := p.must(t, "logs", name)
		return result.Stdout + result.Stderr
	}
	if c.image.HealthCheck != nil {
		p.must(t, "healthcheck", "run", name)
	}
	if c.server {
		lab.Eventually(t, func() error {
			if text := log(); !strings.Contains(text, started+"\n") {
				return fmt.Errorf("it has not started under Podman:\n%s", text)
			}
			return nil
		})
		p.must(t, "stop", "--time", strconv.Itoa(int(lab.Timeout.Seconds())), name)
	}
	code, err := strconv.Atoi(strings.TrimSpace(p.must(t, "wait", name).Stdout))
	must.Do(t, err)
	return outcome(log(), code)
}

func runUnderZero(t *testing.T, z *lab.Zero, name string, c testCase) []string {
	z.Push(c.image)
	container := spec.Container{
		Name: "c", Image: c.image.Name, User: c.user, Command: c.command, Args: c.args, AllowSetuid: c.allowSetuid,
		Limits: spec.Limits{CPU: 1, MemoryMiB: memoryMiB, Processes: processes},
		Stop:   spec.Stop{TimeoutSeconds: new(int(lab.Timeout.Seconds()))},
	}
	job := spec.Spec{Name: name, Kind: spec.Job}
	if c.volume != "" {
		container.Mounts = []spec.Mount{{Volume: "data", Path: c.volume}}
		job.Stateful, job.Pod.Volumes = true, map[string]spec.Volume{"data": {SizeMiB: 16}}
	}
	job.Pod.Containers = []spec.Container{container}
	z.Apply(string(must.Get(json.Marshal(job))))
	if c.server {
		run := z.WaitUnit(name, "to run", func(api.Unit) bool { return true })
		z.WaitLog(name, run.Key, "", started+"\n")
		if result := z.CLI("cancel", name, run.Key); result.Code != 0 {
			t.Fatalf("%+v", result)
		}
	}
	run := z.WaitUnit(name, "to end", func(u api.Unit) bool {
		return (u.State == api.UnitSucceeded || u.State == api.UnitFailed) && len(u.Containers) > 0 && u.Containers[0].LastExit != nil
	})
	exit := run.Containers[0].LastExit
	t.Logf("Under Zero: %s", exit.Reason)
	return outcome(z.Logs(name, run.Key, ""), exit.Code)
}
