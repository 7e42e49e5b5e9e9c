package spec

import (
	"cmp"
	"math"
	"slices"
)

// Container is one process tree of a pod.
type Container struct {
	// Name is a DNS label, unique in the pod.
	Name string `json:"name"`
	// Role is init, sidecar or main. Default: main.
	Role Role `json:"role,omitzero"`
	// Image is the name of a pushed image, or a reference to a registry's.
	Image string `json:"image" jsonschema:"minLength=1,maxLength=512"`
	// PullSecret names a secret in the form of Docker's config.json.
	PullSecret string `json:"pull_secret,omitzero" jsonschema:"maxLength=253"`
	// Command replaces the image's entry point and its arguments.
	Command []string `json:"command,omitempty" jsonschema:"minItems=1,maxItems=1024"`
	// Args replaces the image's arguments.
	Args []string `json:"args,omitzero" jsonschema:"maxItems=1024"`
	// User is USER or USER:GROUP inside the image, by name or number. Default: the image's.
	User string `json:"user,omitzero" jsonschema:"maxLength=255"`
	// WorkingDir is where the process starts. Default: the image's.
	WorkingDir string `json:"working_dir,omitzero"`
	// Env adds to the image's variables.
	Env map[string]EnvValue `json:"env,omitempty" maxProperties:"1024"`
	// ExpandSecrets replaces $(NAME) in the arguments of the program and of exec probes with the secret variable NAME. Default: false.
	ExpandSecrets bool `json:"expand_secrets,omitzero"`
	// Limits bound what the container may use.
	Limits Limits `json:"limits,omitzero"`
	// Readiness must pass for the pod to be ready.
	Readiness *Probe `json:"readiness,omitzero"`
	// Liveness restarts the container when it fails. It starts after first readiness.
	Liveness *Probe `json:"liveness,omitzero"`
	// Stop says how the container is ended.
	Stop Stop `json:"stop,omitzero"`
	// Mounts puts files and directories into the container.
	Mounts []Mount `json:"mounts,omitempty" jsonschema:"maxItems=128"`
	// Root keeps the writable layer on a volume. The container then stays on the image that it began with, until its unit is reset.
	Root *Root `json:"root,omitzero"`
	// Reaper runs the process under a PID 1 that reaps orphans and forwards signals. Default: false.
	Reaper bool `json:"reaper"`
	// AllowSetuid lets sudo and file capabilities raise privileges, inside the pod's user namespace. Default: false.
	AllowSetuid bool `json:"allow_setuid,omitzero"`
	// Resolved is written by planning. Remove it to look the image's tag up again.
	Resolved *Resolved `json:"resolved,omitzero"`
}

// Role is a container's place in the pod's start order.
type Role string

// The roles, in start order.
const (
	Init    Role = "init"
	Sidecar Role = "sidecar"
	Main    Role = "main"
)

// Resolved is what planning looked up in an image.
type Resolved struct {
	// Image is the name that was looked up. Planning looks again when the container names another.
	Image string `json:"image" jsonschema:"maxLength=512"`
	// Digest pins the image: the index, where it has several architectures.
	Digest string `json:"digest" jsonschema:"pattern=^sha(256|384|512):[0-9a-f]+$,maxLength=135"`
	// Repository is where nodes pull from, such as docker.io/library/nginx. A pushed image has none.
	Repository string `json:"repository,omitzero" jsonschema:"maxLength=512"`
	// Architectures lists the Linux architectures that the image has.
	Architectures []string `json:"architectures"`
	// PullSecretVersion is ignored: nodes get the pull secret's current version. The first release's plans have it.
	PullSecretVersion int `json:"pull_secret_version,omitzero"`
	// Command is the image's entry point.
	Command []string `json:"command"`
	// Args is the image's default arguments.
	Args []string `json:"args"`
	// User is the image's user, or 0.
	User string `json:"user"`
	// WorkingDir is the image's working directory, or /.
	WorkingDir string `json:"working_dir"`
	// StopSignal is the image's stop signal, or SIGTERM.
	StopSignal string `json:"stop_signal"`
	// Volumes lists the paths at which the image expects to keep data.
	Volumes []string `json:"volumes,omitempty" jsonschema:"maxItems=128"`
	// HealthCheck is the image's HEALTHCHECK.
	HealthCheck *HealthCheck `json:"health_check,omitzero"`
	// ByArchitecture replaces those fields for each architecture whose image has others.
	ByArchitecture map[string]ImageConfig `json:"by_architecture,omitempty" maxProperties:"8"`
}

// Limits bound a container.
type Limits struct {
	// CPU is a ceiling in cores. Default: 1.
	CPU float64 `json:"cpu,omitzero" jsonschema:"minimum=0.01,maximum=4096"`
	// CPUReserved is the cores that placement counts, and the container's weight on a busy node. At most cpu. Default: none.
	CPUReserved float64 `json:"cpu_reserved,omitzero" jsonschema:"minimum=0.01,maximum=4096"`
	// MemoryMiB is a ceiling. Default: 256.
	MemoryMiB int `json:"memory_mib,omitzero" jsonschema:"minimum=8,maximum=16777216"`
	// MemoryReservedMiB is the memory that placement counts. When a node runs out, containers that use more than this are
	// killed first. At most memory_mib. Default: memory_mib.
	MemoryReservedMiB int `json:"memory_reserved_mib,omitzero" jsonschema:"maximum=16777216"`
	// Processes bounds processes and threads. Default: 4096.
	Processes int `json:"processes,omitzero" jsonschema:"maximum=4194304"`
	// OpenFiles bounds each process's open files, up to what the node allows. Default: the node's own limit.
	OpenFiles int `json:"open_files,omitzero" jsonschema:"minimum=16,maximum=2147483647"`
	// DiskMiB bounds the writable layer. Default: 4096.
	DiskMiB int `json:"disk_mib,omitzero" jsonschema:"maximum=16777216"`
	// LogMiB bounds the kept log. Default: 16.
	LogMiB int `json:"log_mib,omitzero" jsonschema:"maximum=65536"`
}

// The ceilings of a container that names none.
const (
	DefaultCPU       = 1
	DefaultMemoryMiB = 256
)

// ReservedMiB is the memory that placement counts for a planned container.
func (l Limits) ReservedMiB() int { return cmp.Or(l.MemoryReservedMiB, l.MemoryMiB) }

// Overcommits reports whether a planned container may use more memory than placement counts.
func (l Limits) Overcommits() bool { return l.ReservedMiB() < l.MemoryMiB }

// ReservedMilliCPU is the thousandths of a core that placement counts for a container.
func (l Limits) ReservedMilliCPU() int { return int(math.Round(l.CPUReserved * 1000)) }

// Stop says how a container is ended.
type Stop struct {
	// Signal is sent first. Default: the image's, or SIGTERM.
	Signal string `json:"signal,omitzero"`
	// TimeoutSeconds is the wait between that signal and SIGKILL. Default: 10.
	TimeoutSeconds *int `json:"timeout_seconds,omitzero" jsonschema:"maximum=86400"`
}

// Probe checks a container. It has one of http, tcp and exec.
type Probe struct {
	// HTTP passes on a status from 200 to 399.
	HTTP *HTTPProbe `json:"http,omitzero"`
	// TCP passes when the port accepts a connection.
	TCP *TCPProbe `json:"tcp,omitzero"`
	// Exec passes when a command in the container exits with 0.
	Exec *ExecProbe `json:"exec,omitzero"`
	// PeriodSeconds is the time between checks. Until the first pass, readiness is checked sooner. Default: 5.
	PeriodSeconds int `json:"period_seconds,omitzero" jsonschema:"maximum=86400"`
	// TimeoutSeconds bounds one check. Default: 2.
	TimeoutSeconds int `json:"timeout_seconds,omitzero" jsonschema:"maximum=3600"`
	// FailureThreshold is how many checks in a row must fail. Default: 3.
	FailureThreshold int `json:"failure_threshold,omitzero" jsonschema:"maximum=10000"`
	// StartSeconds is how long after the container's start failed checks do not count. Default: 0.
	StartSeconds int `json:"start_seconds,omitzero" jsonschema:"maximum=86400"`
}

// HTTPProbe is a GET request from the node.
type HTTPProbe struct {
	// Port is a name from listens, or a number.
	Port PortRef `json:"port"`
	// Path starts with a slash. Default: /.
	Path string `json:"path,omitzero" jsonschema:"maxLength=2048"`
}

// TCPProbe is a connection from the node.
type TCPProbe struct {
	// Port is a name from listens, or a number.
	Port PortRef `json:"port"`
}

// ExecProbe is a command in the container.
type ExecProbe struct {
	// Command is the program and its arguments. No shell reads it.
	Command []string `json:"command" jsonschema:"minItems=1,maxItems=1024"`
}

// Mount puts something at a path. It has one of files, scratch, volume, host_path and node_logs.
type Mount struct {
	// Path is absolute, inside the container.
	Path string `json:"path"`
	// Files names a set from the pod's files, mounted read-only as a directory.
	Files string `json:"files,omitzero"`
	// File picks one file of that set, mounted over the path.
	File string `json:"file,omitzero"`
	// Scratch names a directory from the pod's scratch.
	Scratch string `json:"scratch,omitzero"`
	// Volume names a disk from the pod's volumes, or from those of another workload.
	Volume string `json:"volume,omitzero"`
	// Workload names the workload of this namespace that has the volume, which must be shared. Default: this one.
	Workload string `json:"workload,omitzero"`
	// ReadOnly keeps the container from writing to the volume. Default: false.
	ReadOnly bool `json:"read_only,omitzero"`
	// HostPath is a path that the node's operator has allowed, mounted read-only. Daemons only.
	HostPath string `json:"host_path,omitzero"`
	// NodeLogs mounts the logs of the node's pods, read-only. Daemons only.
	NodeLogs bool `json:"node_logs,omitzero"`
}

// Argv is the program and arguments of a planned container.
func (c *Container) Argv() []string {
	if len(c.Command) > 0 {
		return slices.Concat(c.Command, c.Args)
	}
	entryPoint := c.Resolved.Command
	if slices.Equal(entryPoint, []string{""}) { // how an image clears its parent's
		entryPoint = nil
	}
	if c.Args != nil {
		return slices.Concat(entryPoint, c.Args)
	}
	return slices.Concat(entryPoint, c.Resolved.Args)
}

// RunAs is the user of a planned container.
func (c *Container) RunAs() string { return cmp.Or(c.User, c.Resolved.User) }

// StartDir is the working directory of a planned container.
func (c *Container) StartDir() string { return cmp.Or(c.WorkingDir, c.Resolved.WorkingDir) }

// StopSignal is the stop signal of a planned container.
func (c *Container) StopSignal() string { return cmp.Or(c.Stop.Signal, c.Resolved.StopSignal) }
