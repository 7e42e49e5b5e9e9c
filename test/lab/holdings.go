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

// Holdings is what a host holds, one sorted line a thing: "process …", "mount …", "cgroup …", "link …",
// "loop …" or "snapshot …". A process is named by its command, so one that is started again is not new.
type Holdings []string

// Holdings lists what the Zero's host holds now. The layers of an image are snapshots too, for as long as the node keeps it.
func (z *Zero) Holdings() (held Holdings) {
	z.t.Helper()
	z.Eventually(func() (err error) { // a listing of links fails if they change meanwhile
		held, err = HostHoldings(z.Host)
		return err
	})
	if first := filepath.Dir(z.Dir); first != z.Host.Dir { // it has rebooted
		for _, file := range sealed.Loops(first) {
			held = append(held, "loop "+file)
		}
	}
	snapshots, _ := filepath.Glob(z.Dir + "/node/containerd/io.containerd.snapshotter.*/snapshots/*")
	for _, snapshot := range snapshots {
		held = append(held, "snapshot "+filepath.Base(snapshot))
	}
	slices.Sort(held)
	return held
}

// NodeHoldings adds to Holdings a "file …" for all that a node keeps of pods, images and volumes. It leaves out
// the node's own cgroup and its link to other nodes, which come with its first pods.
func (n *Node) NodeHoldings() Holdings {
	n.t.Helper()
	held := slices.DeleteFunc(n.Holdings(), regexp.MustCompile(`^(cgroup .*/zero\.[0-9a-f]+|link zero-mesh)$`).MatchString)
	for dir, names := range map[string][]string{
		n.Dir: {"journal", "logs", "volumes", "containerd/io.containerd.snapshotter.*/snapshots",
			"containerd/io.containerd.content.*/ingest"},
		"/run/zero/*": {"journal", "pods", "sandboxes", "volumes", "containerd/s", "containerd/oci/zero",
			"containerd/io.containerd.runtime.*/zero"},
	} {
		for _, name := range names {
			files, _ := filepath.Glob(n.Host.Path(filepath.Join(dir, name, "*")))
			for _, file := range files {
				held = append(held, "file "+strings.TrimPrefix(file, n.Host.Path("")))
			}
		}
	}
	return held
}

// HostHoldings lists what a host holds, but for snapshots. It takes in the mounts of its own programs'
// private mount namespaces.
func HostHoldings(host *sealed.Host) (held Holdings, err error) {
	mounts := map[string]bool{}
	if err := addMounts(mounts, host.Proc("mountinfo")); err != nil {
		return nil, err
	}
	for _, process := range Processes(host) {
		held = append(held, "process "+strings.Join(process.Args, " "))
		if !process.InPod {
			_ = addMounts(mounts, fmt.Sprintf("/proc/%d/mountinfo", process.PID)) // it may just have ended
		}
	}
	for mount := range mounts {
		held = append(held, "mount "+mount)
	}
	for _, cgroup := range host.Cgroups() {
		held = append(held, "cgroup "+cgroup)
	}
	for _, file := range sealed.Loops(host.Dir) {
		held = append(held, "loop "+file)
	}
	err = host.InNetwork(func() error {
		links, err := netlink.LinkList()
		for _, link := range links {
			held = append(held, "link "+link.Attrs().Name)
		}
		return err
	})
	slices.Sort(held)
	return held, err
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

// Beyond is what h holds and before did not.
func (h Holdings) Beyond(before Holdings) (extra Holdings) {
	counts := map[string]int{}
	for _, line := range before {
		counts[line]++
	}
	for _, line := range h {
		counts[line]--
		if counts[line] < 0 {
			extra = append(extra, line)
		}
	}
	return extra
}

// Without leaves out the things of some kinds, such as "snapshot".
func (h Holdings) Without(kinds ...string) Holdings {
	return slices.DeleteFunc(slices.Clone(h), func(line string) bool {
		kind, _, _ := strings.Cut(line, " ")
		return slices.Contains(kinds, kind)
	})
}

// WaitClean waits until the host holds nothing that it did not hold before, but for things of the ignored kinds.
func (z *Zero) WaitClean(before Holdings, ignored ...string) {
	z.t.Helper()
	z.Eventually(func() error {
		if left := z.Holdings().Beyond(before).Without(ignored...); len(left) > 0 {
			return fmt.Errorf("left behind:\n  %s", strings.Join(left, "\n  "))
		}
		return nil
	})
}
