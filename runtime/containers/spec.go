package containers

import (
	"context"
	"slices"
	"strings"

	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/contrib/seccomp"
	records "github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/zero/zero/runtime/sandbox"
	"github.com/zero/zero/schemas/spec"
)

// Spec is one run of a container. All of it is stored on disk, so it holds no secret.
type Spec struct {
	ID  string
	Pod string
	// Family is equal for pods that may share a shim, and so its fate.
	Family  string
	Sandbox sandbox.Sandbox
	Argv    []string
	Env     []string
	Dir     string
	User    specs.User
	Limits  spec.Limits
	ShmMiB  int
	Binds   []Bind
	// Layers are the image's directories, topmost first. Upper and Work make the writable layer.
	Layers      []string
	Upper, Work string
	// Stdout and Stderr are FIFOs.
	Stdout, Stderr string
}

// Bind shows a path of the host in a container.
type Bind struct {
	Source, Target   string
	ReadOnly, NoExec bool
}

// ociVersion is the oldest that has all that Zero uses: some releases of crun refuse any later one.
const ociVersion = "1.0.2"

const cpuPeriodMicros = 100_000

func (s *Spec) rootfs() []*types.Mount {
	return []*types.Mount{{Type: "overlay", Source: "overlay", Options: []string{
		"lowerdir=" + strings.Join(s.Layers, ":"), "upperdir=" + s.Upper, "workdir=" + s.Work,
		"uidmap=" + s.Sandbox.Mapping(), "gidmap=" + s.Sandbox.Mapping(),
		"index=off", "volatile", // the layer never outlives the container, so syncing it would protect nothing
	}}}
}

func (r *Runtime) ociSpec(ctx context.Context, s *Spec) (*specs.Spec, error) {
	out, err := oci.GenerateSpec(namespaces.WithNamespace(ctx, Namespace), nil, &records.Container{ID: s.ID},
		oci.WithDroppedCapabilities([]string{"CAP_NET_RAW"}), oci.WithoutRunMount, oci.WithDevShmSize(int64(s.ShmMiB)<<10))
	if err != nil {
		return nil, err
	}
	out.Version = ociVersion
	out.Process.Args, out.Process.Env, out.Process.Cwd, out.Process.User = s.Argv, s.Env, s.Dir, s.User
	out.Process.Rlimits = nil // inherited: setting them on another user's process takes CAP_SYS_RESOURCE

	linux := out.Linux
	linux.Seccomp = seccomp.DefaultProfile(out)
	linux.UIDMappings = []specs.LinuxIDMapping{{HostID: uint32(s.Sandbox.HostID), Size: sandbox.IDs}}
	linux.GIDMappings = linux.UIDMappings
	linux.Namespaces = []specs.LinuxNamespace{
		{Type: specs.UserNamespace, Path: s.Sandbox.Path("user")},
		{Type: specs.NetworkNamespace, Path: s.Sandbox.Path("net")},
		{Type: specs.IPCNamespace, Path: s.Sandbox.Path("ipc")},
		{Type: specs.UTSNamespace, Path: s.Sandbox.Path("uts")},
		{Type: specs.PIDNamespace},
		{Type: specs.MountNamespace},
	}
	if r.cgroups.unified {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	linux.CgroupsPath = r.cgroups.path(s.ID)
	linux.Resources.Pids = &specs.LinuxPids{Limit: new(int64(s.Limits.Processes))}
	linux.Resources.CPU = &specs.LinuxCPU{Quota: new(int64(s.Limits.CPU * cpuPeriodMicros)), Period: new(uint64(cpuPeriodMicros))}
	linux.Resources.Memory = &specs.LinuxMemory{Limit: new(int64(s.Limits.MemoryMiB) << 20)}
	if r.cgroups.countsSwap {
		// Memory plus swap: none is left for swap, which also keeps secrets off the disk.
		linux.Resources.Memory.Swap = linux.Resources.Memory.Limit
	}
	out.Mounts = mounts(out.Mounts, s.Binds)
	return out, nil
}

func mounts(defaults []specs.Mount, binds []Bind) []specs.Mount {
	// Language runtimes read their limits here.
	all := append(defaults, specs.Mount{
		Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"nosuid", "noexec", "nodev", "ro"},
	})
	// A parent sorts before its children, so it never hides them.
	for _, bind := range slices.SortedStableFunc(slices.Values(binds), func(a, b Bind) int { return strings.Compare(a.Target, b.Target) }) {
		// A user namespace may not drop the source's flags, so each is named.
		options := []string{"rbind", "nosuid", "nodev"}
		if bind.ReadOnly {
			options = append(options, "ro")
		}
		if bind.NoExec {
			options = append(options, "noexec")
		}
		all = slices.DeleteFunc(all, func(m specs.Mount) bool { return m.Destination == bind.Target })
		all = append(all, specs.Mount{Destination: bind.Target, Type: "bind", Source: bind.Source, Options: options})
	}
	return all
}
