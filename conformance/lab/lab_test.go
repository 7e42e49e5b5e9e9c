package lab_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/conformance/lab/image"
	"github.com/zero/zero/conformance/lab/sealed"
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
	before, err := lab.HostHoldings(host)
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
	after, err := lab.HostHoldings(host)
	if err != nil {
		t.Fatal(err)
	}
	left := after.Beyond(before)
	want := lab.Holdings{"link left", "mount /run/left (tmpfs)", "process sleep 600"}
	if len(left) != 4 || !strings.HasSuffix(left[0], "/left") || !slices.Equal(left.Without("cgroup"), want) {
		t.Errorf("left %q, want a cgroup and %q", left, want)
	}
}
