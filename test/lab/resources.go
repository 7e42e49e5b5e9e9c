package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"

	"github.com/zero/zero/test/lab/sealed"
)

// Resources is what a host holds, one sorted line a thing: "process …", "mount …", "cgroup …", "link …",
// "loop …" or "snapshot …". A process is named by its command, so one that is started again is not new.
type Resources []string

// Resources lists what the Zero's host holds now. The layers of an image are snapshots too, for as long as the node keeps it.
func (z *Zero) Resources() (found Resources) {
	z.t.Helper()
	z.Eventually(func() (err error) { // a listing of links fails if they change meanwhile
		found, err = HostResources(z.Host)
		return err
	})
	if first := filepath.Dir(z.Dir); first != z.Host.Dir { // it has rebooted
		for _, file := range sealed.Loops(first) {
			found = append(found, "loop "+file)
		}
	}
	snapshots, _ := filepath.Glob(z.Dir + "/node/containerd/io.containerd.snapshotter.*/snapshots/*")
	for _, snapshot := range snapshots {
		found = append(found, "snapshot "+filepath.Base(snapshot))
	}
	slices.Sort(found)
	return found
}

// NodeResources adds to Resources a "file …" for all that a node keeps of pods, images and volumes. It leaves out logs, which are
// history, and the node's own cgroup and its link to other nodes, which come with its first pods.
func (n *Node) NodeResources() Resources {
	n.t.Helper()
	found := slices.DeleteFunc(n.Resources(), regexp.MustCompile(`^(cgroup .*/zero\.[0-9a-f]+|link zero-mesh)$`).MatchString)
	for dir, names := range map[string][]string{
		n.Dir: {"journal", "volumes", "containerd/io.containerd.snapshotter.*/snapshots",
			"containerd/io.containerd.content.*/ingest"},
		"/run/zero/*": {"journal", "pods", "sandboxes", "volumes", "containerd/s", "containerd/oci/zero",
			"containerd/io.containerd.runtime.*/zero"},
	} {
		for _, name := range names {
			files, _ := filepath.Glob(n.Host.Path(filepath.Join(dir, name, "*")))
			for _, file := range files {
				found = append(found, "file "+strings.TrimPrefix(file, n.Host.Path("")))
			}
		}
	}
	return found
}

// HostResources lists what a host holds, but for snapshots. It takes in the mounts of its own programs'
// private mount namespaces.
func HostResources(host *sealed.Host) (found Resources, err error) {
	mounts := map[string]bool{}
	if err := addMounts(mounts, host.Proc("mountinfo")); err != nil {
		return nil, err
	}
	for _, process := range Processes(host) {
		found = append(found, "process "+strings.Join(process.Args, " "))
		if !process.InPod {
			_ = addMounts(mounts, fmt.Sprintf("/proc/%d/mountinfo", process.PID)) // it may just have ended
		}
	}
	for mount := range mounts {
		found = append(found, "mount "+mount)
	}
	for _, cgroup := range host.Cgroups() {
		found = append(found, "cgroup "+cgroup)
	}
	for _, file := range sealed.Loops(host.Dir) {
		found = append(found, "loop "+file)
	}
	err = host.InNetwork(func() error {
		links, err := netlink.LinkList()
		for _, link := range links {
			found = append(found, "link "+link.Attrs().Name)
		}
		return err
	})
	slices.Sort(found)
	return found, err
}

func addMounts(mounts map[string]bool, table string) error {
	file, err := os.Open(table)
	if err != nil {
		return err
	}
	defer file.Close()
	list, err := mountinfo.GetMountsFromReader(file, nil)
	for _, mount := range list {
		mounts[mount.Mountpoint+" ("+mount.FSType+")"] = true
	}
	return err
}

// Minus is what r has and before did not.
func (r Resources) Minus(before Resources) (extra Resources) {
	counts := map[string]int{}
	for _, line := range before {
		counts[line]++
	}
	for _, line := range r {
		counts[line]--
		if counts[line] < 0 {
			extra = append(extra, line)
		}
	}
	return extra
}

// Without leaves out the things of some kinds, such as "snapshot".
func (r Resources) Without(kinds ...string) Resources {
	return slices.DeleteFunc(slices.Clone(r), func(line string) bool {
		kind, _, _ := strings.Cut(line, " ")
		return slices.Contains(kinds, kind)
	})
}

// WaitClean waits until the host holds nothing that it did not hold before, but for things of the ignored kinds.
func (z *Zero) WaitClean(before Resources, ignored ...string) {
	z.t.Helper()
	z.Eventually(func() error {
		if left := z.Resources().Minus(before).Without(ignored...); len(left) > 0 {
			return fmt.Errorf("left behind:\n  %s", strings.Join(left, "\n  "))
		}
		return nil
	})
}
