package lab_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// Without this, a broken image would look like a fault of Zero's.
func TestImagesRunWithoutZero(t *testing.T) {
	for _, c := range []struct {
		image        image.Image
		script, want string
	}{
		{lab.Busybox(t), "id -un; stat -c %a /tmp", "root\n1777\n"},
		{lab.Nginx(t), "nginx -t 2>&1", "test is successful"},
		{lab.Redis(t), "redis-server --version && redis-cli --version && stat -c %U /data", "\nredis\n"},
	} {
		root := t.TempDir()
		for _, layer := range c.image.Layers {
			archive, err := layer.Tar()
			if err != nil {
				t.Fatal(err)
			}
			untar := exec.Command("tar", "-xp", "--numeric-owner", "-C", root)
			untar.Stdin = strings.NewReader(string(archive))
			if output, err := untar.CombinedOutput(); err != nil {
				t.Fatalf("unpacking %s: %v: %s", c.image.Name, err, output)
			}
		}
		if err := os.MkdirAll(root+"/dev", 0o755); err != nil {
			t.Fatal(err)
		}
		run := exec.Command("chroot", root, "/bin/sh", "-c", c.script)
		run.Env = c.image.Config.Env
		if output, err := run.CombinedOutput(); err != nil || !strings.Contains(string(output), c.want) {
			t.Errorf("%s: %v: %q lacks %q", c.image.Name, err, output, c.want)
		}
	}
}

func TestHoldingsShowWhatIsLeft(t *testing.T) {
	host := lab.NewHost(t)
	before, err := lab.HostResources(host)
	if err != nil {
		t.Fatal(err)
	}
	const litter = `mkdir /run/left && mount -t tmpfs none /run/left && ip link add left type bridge &&
		{ mkdir /sys/fs/cgroup/pids/left || mkdir /sys/fs/cgroup/left; } && exec sleep 600`
	lab.StartDaemon(t, host.Command("sh", "-c", litter), host.Dir+"/log").Await(func() error {
		if !slices.ContainsFunc(lab.Processes(host), func(p lab.Process) bool { return p.Args[0] == "sleep" }) {
			return os.ErrNotExist
		}
		return nil
	})
	after, err := lab.HostResources(host)
	if err != nil {
		t.Fatal(err)
	}
	left := after.Minus(before)
	want := lab.Resources{"link left", "mount /run/left (tmpfs)", "process sleep 600"}
	if len(left) != 4 || !strings.HasSuffix(left[0], "/left") || !slices.Equal(left.Without("cgroup"), want) {
		t.Errorf("left %q, want a cgroup and %q", left, want)
	}
}

func TestZeroFromStartToStartAgain(t *testing.T) {
	z := lab.Start(t, lab.Options{Env: []string{"SSL_CERT_FILE=" + lab.RegistryCA(t)}})
	registry := lab.StartRegistry(t, z.Host)
	private, _ := registry.Push(lab.Redis(t))
	z.PutSecret("login", registry.PullSecret())
	z.Push(lab.Nginx(t))

	z.Apply(`{"name": "web", "pod": {"listens": [{"name": "http", "port": 80}], "containers": [
		{"name": "nginx", "image": "nginx:lab", "readiness": {"tcp": {"port": 80}}},
		{"name": "redis", "image": "` + private + `", "pull_secret": "login", "readiness": {"tcp": {"port": 6379}}}]}}`)
	z.WaitState("web", api.WorkloadReady)
	z.Scale("web", 0)
	z.WaitUnits("web", "to have no units", func(units []api.Unit) bool { return len(units) == 0 })
	before := z.Resources() // the node now has the images, and its parent cgroup
	z.Scale("web", 1)
	unit := z.WaitState("web", api.WorkloadReady)[0]
	if page := z.Get(unit, 80, "/"); page != lab.NginxPage {
		t.Errorf("nginx served %q", page)
	}
	z.WaitLog("web", unit.Key, "nginx", "GET / HTTP")
	if got := z.Exec("web", unit.Key, "redis", "sh", "-c",
		"id -un; redis-cli ping >&2; exit 3"); got != (lab.Result{Stdout: "redis\n", Stderr: "PONG\n", Code: 3}) {
		t.Errorf("exec gave %+v", got)
	}
	if got := z.CLI("status"); got.Code != 0 || !strings.Contains(got.Stdout, "web") {
		t.Errorf("zero status gave %+v", got)
	}
	pids := map[int]bool{}
	for _, part := range []lab.Part{lab.Dev, lab.Control, lab.Agent, lab.Keeper, lab.Containerd} {
		pids[z.PID(part)] = true
	}
	if len(pids) != 5 || len(z.PodProcesses()) == 0 {
		t.Errorf("found the parts %v and the pods' processes %v", pids, z.PodProcesses())
	}

	z.Stop()
	z.Start()
	z.Kill(lab.Control)
	z.WaitUnit("web", "to run again", func(u api.Unit) bool {
		return u.State == api.UnitReady && u.Containers[0].StartedAt.After(unit.Containers[0].StartedAt)
	})
	z.Delete("web")
	z.WaitClean(before)
}
