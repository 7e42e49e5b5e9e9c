package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// site is the workload web, whose replicas share the volume uploads. Its image has a file there.
func site(sizeMiB, replicas int, settings ...string) string {
	container := strings.Replace(shell("c", stay, `"user": "www-data"`, `"readiness": {"exec": {"command": ["true"]}}`,
		`"mounts": [{"volume": "uploads", "path": "/uploads"}]`), "busybox:lab", "site:1", 1)
	return with(workload("web", container, fmt.Sprintf(`"volumes": {"uploads": {"size_mib": %d, "shared": true}}`, sizeMiB)),
		`"settings": `+object(fmt.Sprintf(`"replicas": %d`, replicas), settings...))
}

func startWithSite(t *testing.T, flags ...string) *lab.Zero {
	z, built := start(t, flags...), lab.Busybox(t)
	built.Name, built.Layers = "site:1", append(built.Layers, image.Layer{
		"/uploads":      {Mode: fs.ModeDir | 0o750, UID: lab.WWWDataID, GID: lab.WWWDataID},
		"/uploads/logo": {Text: "from the image", UID: lab.WWWDataID},
	})
	z.Push(built)
	return z
}

// uploadsUser mounts the volume of web at /etc/site, where its own image has nothing.
func uploadsUser(name, script string, readOnly bool, more ...string) string {
	mounts := fmt.Sprintf(`"mounts": [{"volume": "uploads", "workload": "web", "path": "/etc/site", "read_only": %t}]`, readOnly)
	return with(workload(name, shell("c", script, mounts, `"readiness": {"exec": {"command": ["true"]}}`)), more...)
}

// replaced waits until a workload is ready with none of some earlier pods.
func replaced(z *lab.Zero, name string, earlier []api.Unit) []api.Unit {
	z.WaitUnits(name, "to have new pods", func(units []api.Unit) bool {
		return !slices.ContainsFunc(units, func(u api.Unit) bool {
			return slices.ContainsFunc(earlier, func(old api.Unit) bool { return old.Pod == u.Pod })
		})
	})
	return z.WaitState(name, api.WorkloadReady)
}

// checkOneFilesystem takes a lock and a watch through one pod's mount, and meets them from the other's.
func checkOneFilesystem(t *testing.T, z *lab.Zero, units []api.Unit) {
	t.Helper()
	dir := func(i int) string { return fmt.Sprintf("/proc/%d/root/uploads", z.Pod(units[i]).PID) }
	watch := must.Get(unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC))
	defer unix.Close(watch)
	must.Get(unix.InotifyAddWatch(watch, dir(0), unix.IN_CREATE))
	output(t, z, "web", units[1], "rm -f /uploads/lock; touch /uploads/lock")
	events := make([]byte, 4096)
	n, err := unix.Read(watch, events)
	must.Do(t, err)
	contains(t, string(events[:n]), "lock")

	first, second := must.Get(os.Open(dir(0)+"/lock")), must.Get(os.Open(dir(1)+"/lock"))
	defer first.Close()
	defer second.Close()
	must.Do(t, unix.Flock(int(first.Fd()), unix.LOCK_EX))
	equal(t, "a second flock", unix.Flock(int(second.Fd()), unix.LOCK_EX|unix.LOCK_NB), error(unix.EWOULDBLOCK))
	must.Do(t, unix.FcntlFlock(first.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}))
	found := unix.Flock_t{Type: unix.F_WRLCK}
	must.Do(t, unix.FcntlFlock(second.Fd(), unix.F_OFD_GETLK, &found))
	equal(t, "the lock in the way of a write lock", found.Type, unix.F_RDLCK)
}

func TestReplicasShareAVolume(t *testing.T) {
	z := startWithSite(t)
	proveAlive(z, "warm")
	clean := z.Resources()
	units := serve(z, "web", site(16, 2))
	output(t, z, "web", units[0], "umask 077; rm /uploads/logo; echo picture >/uploads/one; sync")
	check := func(when string) {
		t.Helper()
		equal(t, "units "+when, len(units), 2)
		for _, unit := range units {
			equal(t, "the files "+when, output(t, z, "web", unit, "cat /uploads/[lo]*; stat -c %u:%g:%a /uploads /uploads/one"),
				"picture\n33:33:750\n33:33:600")
		}
		checkOneFilesystem(t, z, units)
	}
	check("at first")
	if ids := output(t, z, "web", units[0], "cat /proc/self/uid_map"); ids == output(t, z, "web", units[1], "cat /proc/self/uid_map") {
		t.Errorf("both pods have the host IDs %s", ids)
	}

	z.Kill(lab.Agent)
	proveAlive(z, "after-kill")
	succeeds(t, z, "restart", "web", "--wait")
	units = replaced(z, "web", units)
	check("after the agent's restart and a rollout")

	z.Delete("web")
	z.WaitClean(clean, "snapshot") // the image's layers stay
	fails(t, z.CLIWithInput(site(16, 2), "apply", "-", "--yes"), "settings.adopt_volumes", "web.uploads")
	units = serve(z, "web", site(16, 2, `"adopt_volumes": true`))
	check("after adoption")

	z.Reboot()
	units = replaced(z, "web", units)
	check("after a reboot")
}

func TestOtherWorkloadsMountASharedVolume(t *testing.T) {
	z := startWithSite(t, "--oci-runtime", "runc")
	z.Apply(site(16, 0))
	proxy := serve(z, "proxy", uploadsUser("proxy", stay, true))
	read := func() string { return output(t, z, "proxy", proxy[0], "cat /etc/site/*") }
	equal(t, "a volume whose owner has never run", output(t, z, "proxy", proxy[0], "cat /etc/site/logo; stat -c ' %u' /etc/site"),
		"from the image 33")
	fails(t, z.Exec("proxy", proxy[0].Key, "", "touch", "/etc/site/new"), "Read-only file system")
	z.Apply(uploadsUser("task", "echo from the job >/etc/site/logo", false, `"kind": "job"`))
	z.WaitState("task", api.WorkloadSucceeded)
	web := serve(z, "web", site(16, 1))
	equal(t, "what the job wrote", read(), "from the job")

	contains(t, succeeds(t, z, "volume", "list"), "web.uploads  in_use", "also mounted by proxy, task")
	fails(t, z.CLI("delete", "web", "--yes"), "web.uploads is mounted by proxy and task")
	fails(t, z.CLI("volume", "delete", "web.uploads", "--confirm", "web.uploads"), "mounted by proxy and task")

	z.Snapshot("web.uploads", "one")
	output(t, z, "web", web[0], "rm /uploads/logo; echo later >/uploads/new")
	archive := succeeds(t, z, "volume", "export", "web.uploads", "-")
	succeeds(t, z, "volume", "restore", "web.uploads", "one", "--confirm", "web.uploads")
	proxy = replaced(z, "proxy", proxy)
	equal(t, "restored", read(), "from the job")
	equal(t, "an import's status", importing(z, "web.uploads", archive).Code, 0)
	proxy = replaced(z, "proxy", proxy)
	equal(t, "imported", read(), "later")

	web = serve(z, "web", site(48, 1))
	output(t, z, "web", web[0], "dd if=/dev/zero of=/uploads/big bs=1M count=20; rm /uploads/big")
	proxy = replaced(z, "proxy", proxy)
	equal(t, "grown", read(), "later")
}
