package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/runtime/sandbox"
	"github.com/zero/zero/volumes/disk"
	"github.com/zero/zero/volumes/files"
)

// Tools are the machine's programs that a node uses.
type Tools struct {
	// OCIRuntimes are in order of preference.
	OCIRuntimes []string
	disk.Tools
}

// Check finds the tools, or says what the machine lacks and what to do. It changes nothing.
// An empty ociRuntime means crun or runc.
func Check(ociRuntime string) (Tools, error) {
	var tools Tools
	if os.Geteuid() != 0 {
		return tools, errors.New("running pods needs root, to make namespaces, mounts and links: run this with sudo")
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return tools, err
	}
	if err := checkKernel(unix.ByteSliceToString(system.Release[:])); err != nil {
		return tools, err
	}
	if missing := containers.MissingControllers(); len(missing) > 0 {
		return tools, fmt.Errorf("limits need the cgroup controllers %s, which this kernel has turned off: add cgroup_enable=%s to its command line and reboot",
			strings.Join(missing, " and "), missing[0])
	}
	if _, err := os.Stat(disk.LoopControl); err != nil {
		return tools, fmt.Errorf("disk limits need loop devices (%w): run modprobe loop", err)
	}
	candidates := []string{"crun", "runc"}
	if ociRuntime != "" {
		candidates = []string{ociRuntime}
	}
	for _, name := range candidates {
		if path := findProgram(name); path != "" {
			tools.OCIRuntimes = append(tools.OCIRuntimes, path)
		}
	}
	tools.Fsck, tools.Resize = findProgram("e2fsck"), findProgram("resize2fs")
	switch tools.Mkfs = findProgram("mkfs.ext4"); {
	case len(tools.OCIRuntimes) == 0 && ociRuntime != "":
		return tools, fmt.Errorf("--oci-runtime names %s, which is not a program here: give the path of runc or crun", ociRuntime)
	case len(tools.OCIRuntimes) == 0:
		return tools, errors.New("neither runc nor crun is installed: install one, as with apt install runc")
	case tools.Mkfs == "":
		return tools, errors.New("mkfs.ext4 is not installed: install it, as with apt install e2fsprogs")
	case tools.Fsck == "" || tools.Resize == "":
		return tools, errors.New("e2fsck or resize2fs is not installed: install both, as with apt install e2fsprogs")
	}
	return tools, nil
}

func checkKernel(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || slices.Compare([]int{major, minor}, []int{5, 19}) < 0 {
		return fmt.Errorf("this kernel is Linux %s, and pods need 5.19 or later, for ID-mapped images: boot a newer one", release)
	}
	return nil
}

// findProgram also looks where su and cron leave PATH short.
func findProgram(name string) string {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			path, _ = filepath.Abs(path)
			return path
		}
	}
	return ""
}

// CheckShipped says which of Zero's own programs is missing.
func (l Layout) CheckShipped() error {
	for _, name := range []string{Init, "containerd", "containerd-shim-runc-v2"} {
		if _, err := exec.LookPath(l.Shipped(name)); err != nil {
			return fmt.Errorf("%s is missing: keep the programs that make build puts in bin/ together", l.Shipped(name))
		}
	}
	return nil
}

// Rehearse makes a sandbox as for a pod, to find what Check cannot, and gives the first OCI runtime that works in it.
func (l Layout) Rehearse(ctx context.Context, ociRuntimes []string, hostID int) (_ string, err error) {
	box := sandbox.Sandbox{Dir: l.Volatile("rehearsal"), HostID: hostID}
	defer func() { err = errors.Join(err, files.Remove(box.Dir)) }()
	if err := errors.Join(files.Remove(box.Dir), files.MakeDir(box.Dir, 0o710, files.Owner{GID: hostID})); err != nil {
		return "", err
	}
	if err := box.Create("rehearsal"); err != nil {
		return "", fmt.Errorf("%w; check that the sysctl user.max_user_namespaces is above %d", err, MaxPods)
	}
	mapped := filepath.Join(box.Dir, "mapped")
	if err := errors.Join(os.Mkdir(mapped, 0o700), box.MountMapped(l.Stored(Journal), mapped, unix.MOUNT_ATTR_RDONLY)); err != nil {
		return "", fmt.Errorf("the filesystem of %s cannot be ID-mapped (%w): choose a --dir on ext4, XFS or Btrfs", l.Dir, err)
	}
	// The last one's failures show with each pod's, so it needs no trial.
	last := len(ociRuntimes) - 1
	for _, candidate := range ociRuntimes[:last] {
		err := withOwnMounts(func() error { return containers.Try(ctx, candidate, l.Cgroup, box, l.Volatile(Init)) })
		if err == nil {
			return candidate, nil
		}
		slog.Info("passing over an OCI runtime that does not work here", "runtime", candidate, "error", err)
	}
	return ociRuntimes[last], nil
}

// RaiseLimits sets the limit on open files that containers inherit, and makes
// room for the inotify instance that each takes on cgroup v2.
func RaiseLimits() {
	var open syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &open) == nil {
		most := min(open.Max, 1<<20) // some programs close or allocate for every possible descriptor
		_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: most, Max: most})
	}
	const path, needed = "/proc/sys/fs/inotify/max_user_instances", 8 * Slots
	text, _ := os.ReadFile(path)
	if present, _ := strconv.Atoi(strings.TrimSpace(string(text))); present >= needed || !containers.UnifiedCgroups() {
		return
	}
	if err := os.WriteFile(path, []byte(strconv.Itoa(needed)), 0); err != nil {
		slog.Warn("cannot raise fs.inotify.max_user_instances, which bounds how many containers can run", "error", err)
	}
}
