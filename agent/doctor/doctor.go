// Package doctor finds out whether a machine can be a node, by trying what a node does. It leaves nothing behind.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/runtime/containers"
)

const mappingCheck = "ID-mapped mounts"

// leastDisk is enough for one modest image and its pod's log.
const leastDisk = 1 << 30

// Outcome is how a check went.
type Outcome string

// The outcomes. Only Failed keeps a node from working.
const (
	OK        Outcome = "ok"
	Warning   Outcome = "warning"
	Failed    Outcome = "failed"
	Unchecked Outcome = "unchecked" // for an earlier failure
)

// Finding is the result of one check.
type Finding struct {
	Check   string  `json:"check"`
	Outcome Outcome `json:"outcome"`
	// Detail says what was seen and, unless that is fine, what to do.
	Detail string `json:"detail"`
}

// Plans are what the machine is meant to run.
type Plans struct {
	// Dir is the node's. It need not exist.
	Dir        string
	OCIRuntime string
	Network
}

// Findings are in the order of their checks.
type Findings []Finding

// Failures counts the checks that failed.
func (f Findings) Failures() int {
	return len(slices.DeleteFunc(slices.Clone(f), func(finding Finding) bool { return finding.Outcome != Failed }))
}

// warning is a problem that a node can run with.
type warning struct{ error }

func warnf(format string, args ...any) error { return warning{fmt.Errorf(format, args...)} }

// add reports whether the check has passed.
func (f *Findings) add(check, seen string, err error) bool {
	finding := Finding{check, OK, seen}
	if _, mild := errors.AsType[warning](err); mild {
		finding = Finding{check, Warning, err.Error()}
	} else if err != nil {
		finding = Finding{check, Failed, err.Error()}
	}
	*f = append(*f, finding)
	return finding.Outcome != Failed
}

func (f *Findings) skip(check, cause string) { *f = append(*f, Finding{check, Unchecked, cause}) }

// Examine runs every check.
func Examine(ctx context.Context, plans Plans) (f Findings, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the checks make namespaces, mounts and links, which needs root: run this with sudo")
	}
	dir, err := filepath.Abs(plans.Dir)
	if err != nil {
		return nil, err
	}
	for _, missing := os.Stat(dir); missing != nil; _, missing = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	version := map[bool]string{true: "v2", false: "v1"}[containers.UnifiedCgroups()]
	f.add("cgroups", version+", with cpu, memory and pids", host.CheckCgroups())
	f.add("loop devices", "present", host.CheckLoopDevices())
	f.add("volumes", describeVolumes(), nil)
	err = f.selfTest(ctx, dir, plans.OCIRuntime)
	f = append(f.kernel(), f...)
	f.examineNetwork(ctx, plans.Network)
	f.examineSELinux()
	f.add("clock", "synchronized", checkClock())
	free, full := checkDisk(dir)
	f.add("disk", free, full)
	if ctx.Err() != nil {
		return f, context.Cause(ctx)
	}
	return f, err
}

// kernel passes an old kernel whose backports have passed the self-test.
func (f Findings) kernel() (kernel Findings) {
	seen, old := "Linux "+host.Kernel(), host.CheckKernel()
	if old != nil && slices.ContainsFunc(f, func(finding Finding) bool { return finding.Check == mappingCheck && finding.Outcome == OK }) {
		seen, old = seen+", with backports of what pods need", nil
	}
	kernel.add("kernel", seen, old)
	return kernel
}

func (f *Findings) examineSELinux() {
	if mode, _ := os.ReadFile("/sys/fs/selinux/enforce"); string(mode) == "1" {
		f.add("SELinux", "", warnf("it is enforcing, and Zero has not been tested so. zero install labels its programs bin_t; "+
			"to keep that through a relabelling, run: semanage fcontext -a -f f -t bin_t '/usr/lib/zero/.*'\n"+
			"If a service or a pod is denied anything, ausearch -m avc -ts recent says what"))
	}
}

func checkClock() error {
	const advice = "certificates, tokens and schedules need the right time: keep it with NTP, as with apt install systemd-timesyncd"
	if self, err := os.Stat("/proc/self/exe"); err == nil && time.Until(self.ModTime()) > 24*time.Hour {
		return fmt.Errorf("it says %s, which is before this program was made; %s", time.Now().Format(time.DateOnly), advice)
	}
	if state, err := unix.Adjtimex(new(unix.Timex)); err != nil || state == unix.TIME_ERROR {
		return warnf("it is not synchronized, and %s", advice)
	}
	return nil
}

func checkDisk(dir string) (string, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return "", err
	}
	free := disk.Bavail * uint64(disk.Bsize)
	seen := fmt.Sprintf("%.1f GiB free at %s", float64(free)/(1<<30), dir)
	switch {
	case free < leastDisk:
		return "", fmt.Errorf("only %s, and images and logs need 1 GiB at the least: free some space, or mount a larger disk there", seen)
	case host.Layout{Dir: dir}.DiskIsLow():
		return "", warnf("only %s: free some space, or pulls, logs and pods' writes will soon fail", seen)
	}
	return seen, nil
}
