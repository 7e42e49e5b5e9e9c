package spec

import (
	"cmp"
	"slices"
)

// Pod is what each of a workload's pods runs: the content of a revision.
type Pod struct {
	// Containers share the pod's user, network, IPC and UTS namespaces. At least one is a main container.
	Containers []Container `json:"containers" jsonschema:"minItems=1,maxItems=32"`
	// Listens names the ports that the pod serves.
	Listens []Listen `json:"listens,omitempty" jsonschema:"maxItems=256"`
	// Connects lists all that the pod may reach.
	Connects []Connect `json:"connects,omitempty" jsonschema:"maxItems=256"`
	// Files holds named sets of configuration files, for containers to mount.
	Files map[string]FileSet `json:"files,omitempty" maxProperties:"64"`
	// Scratch holds named directories that last as long as the pod, for containers to mount.
	Scratch map[string]Scratch `json:"scratch,omitempty" maxProperties:"64"`
	// Volumes holds named disks that outlive the pod, for containers to mount. One that is not shared needs a stateful workload.
	Volumes map[string]Volume `json:"volumes,omitempty" maxProperties:"16"`
	// ImageVolumeMiB gives a stateful workload a volume of this size at each VOLUME of its images that nothing is mounted on.
	// Planning writes those volumes and mounts in its place.
	ImageVolumeMiB int `json:"image_volume_mib,omitzero" jsonschema:"minimum=16,maximum=16000000"`
	// Hostnames resolve, inside the pod, to its own address. The first is its host name. Default: WORKLOAD-KEY.
	Hostnames []string `json:"hostnames,omitempty" jsonschema:"maxItems=64,uniqueItems=true"`
	// ShmMiB is the size of /dev/shm. Default: 64.
	ShmMiB int `json:"shm_mib,omitzero" jsonschema:"maximum=16777216"`
	// Restart says when a container that exits is started again. Default: always, or never for jobs.
	Restart RestartPolicy `json:"restart,omitzero"`
	// OnConfigChange says what a revision that differs only in files does to a running pod.
	OnConfigChange OnConfigChange `json:"on_config_change,omitzero"`
	// DefaultReadiness is what a container with no readiness probe waits for: auto (its image's HEALTHCHECK, or else the
	// pod's first TCP port) or none. Default: auto, which planning writes where there is one of those to wait for.
	DefaultReadiness DefaultReadiness `json:"default_readiness,omitzero"`
	// PerUnit lets a caller give each keyed unit variables and limits of its own. Default: none.
	PerUnit *PerUnit `json:"per_unit,omitzero"`
	// Nested lets the pod's processes make user namespaces, as bubblewrap and browsers do. Default: false.
	Nested bool `json:"nested,omitzero"`
	// Policy gives the pod /zaroz and the contract's variables.
	Policy *Policy `json:"policy,omitzero"`
	// Principal gives the pod /zaroz, a token and ZAROZ_API_URL.
	Principal *Principal `json:"principal,omitzero"`
}

// Listen is a port that a pod serves.
type Listen struct {
	// Name is how probes and other workloads refer to the port.
	Name string `json:"name"`
	// Port is the number that the process listens on, "any" for every port of the protocol, or "leased" for the number
	// of the unit's own public port.
	Port ListenPort `json:"port"`
	// Protocol is tcp or udp. Default: tcp.
	Protocol Protocol `json:"protocol,omitzero"`
	// From names the workloads of other namespaces that may connect to the port.
	From []Caller `json:"from,omitempty" jsonschema:"maxItems=256"`
	// Public opens the port to clients outside the cluster.
	Public *Public `json:"public,omitzero"`
}

// Protocol is a transport protocol.
type Protocol string

// The protocols of a port.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// FileSet maps relative paths, such as conf.d/site.conf, to files.
type FileSet map[string]File

// File is a configuration file. It has either text or secret.
type File struct {
	// Text is the file's content, as typed.
	Text *string `json:"text,omitzero"`
	// TextFile is the path, from the spec's folder, of a file that the command line reads and sends as text.
	TextFile string `json:"text_file,omitzero" jsonschema:"maxLength=4096"`
	// Secret names the secret that is the file's content.
	Secret string `json:"secret,omitzero" jsonschema:"maxLength=253"`
	// Version pins the secret. Default: its current version.
	Version int `json:"version,omitzero"`
	// Mode is the file's permissions in octal. Default: 0444, or 0400 for a secret.
	Mode string `json:"mode,omitzero"`
}

// Scratch is an empty directory on the node's disk.
type Scratch struct {
	// SizeMiB is a hard limit.
	SizeMiB int `json:"size_mib" jsonschema:"minimum=1,maximum=16777216"`
}

// RestartPolicy says when an init or main container is started again.
type RestartPolicy string

// The restart policies.
const (
	RestartAlways    RestartPolicy = "always"
	RestartOnFailure RestartPolicy = "on_failure"
	RestartNever     RestartPolicy = "never"
)

// OnConfigChange is a pod's reaction to a change of its files.
type OnConfigChange struct {
	// Action is restart (replace the pod), signal (swap the files, then signal) or none (swap only). Default: restart.
	Action ConfigAction `json:"action,omitzero"`
	// Signal goes to each running container that mounts a changed file. Default: SIGHUP, for the action signal.
	Signal string `json:"signal,omitzero"`
}

// ConfigAction is what a change of files does.
type ConfigAction string

// The actions on a change of files.
const (
	ConfigRestart ConfigAction = "restart"
	ConfigSignal  ConfigAction = "signal"
	ConfigNone    ConfigAction = "none"
)

// Policy opts a pod into the unit contract.
type Policy struct {
	// ContractVersion is the contract's major. Default: the newest, 1.
	ContractVersion int `json:"contract_version,omitzero"`
	// ReadyWhen is signal (the ready signal and the probes) or probes. Default: signal.
	ReadyWhen ReadyWhen `json:"ready_when,omitzero"`
	// Counters holds named counts that the pod changes by signal, and that callers take from.
	Counters map[string]Counter `json:"counters,omitempty" maxProperties:"8"`
	// Lists holds named sets of values, used as counters are. No list has a counter's name.
	Lists map[string]List `json:"lists,omitempty" maxProperties:"4"`
	// Labels are those that the pod has published when it starts.
	Labels map[string]string `json:"labels,omitempty" maxProperties:"32"`
	// Annotations are those that the pod has published when it starts.
	Annotations map[string]string `json:"annotations,omitempty" maxProperties:"32"`
	// Health has a pod replaced when its health signals stop. Default: none are needed.
	Health *Health `json:"health,omitzero"`
	// Agones serves Agones' SDK on the pod's loopback. Default: false.
	Agones bool `json:"agones,omitzero"`
}

// ReadyWhen says what makes a pod ready.
type ReadyWhen string

// The sources of readiness.
const (
	ReadyOnSignal ReadyWhen = "signal"
	ReadyOnProbes ReadyWhen = "probes"
)

// MemoryMiB is the sum of the main and sidecar containers' memory limits.
func (p *Pod) MemoryMiB() int {
	sum := 0
	for i := range p.Containers {
		if c := &p.Containers[i]; c.Role != Init {
			sum += c.Limits.MemoryMiB
		}
	}
	return sum
}

// PortNumber resolves a reference to a port. It reports false for a name that listens lacks.
func (p *Pod) PortNumber(ref PortRef) (int, bool) {
	if ref.Name == "" {
		return ref.Number, true
	}
	for _, listen := range p.Listens {
		if listen.Name == ref.Name {
			return int(listen.Port), true
		}
	}
	return 0, false
}

// AnyListen gives the index of the first listens entry of any port, or -1.
func (p *Pod) AnyListen() int {
	return slices.IndexFunc(p.Listens, func(l Listen) bool { return l.Port == AnyPort })
}

// NumberedListens leaves out those of any port, and leased ones that WithLeases has not numbered.
func (p *Pod) NumberedListens() []Listen {
	return slices.DeleteFunc(slices.Clone(p.Listens), func(l Listen) bool { return l.Port == AnyPort || l.Port == LeasedPort })
}

// TCPListens gives the numbered listens of TCP.
func (p *Pod) TCPListens() []Listen {
	return slices.DeleteFunc(p.NumberedListens(), func(l Listen) bool { return l.Protocol == UDP })
}

// Pin is one version of a secret. Version 0, which a pull secret has, is whichever is current.
type Pin struct {
	Secret  string
	Version int
}

// Pins lists the secrets of a planned pod in order, pull secrets too, each once.
func (p *Pod) Pins() (pins []Pin) {
	for _, c := range p.Containers {
		if c.PullSecret != "" {
			pins = append(pins, Pin{Secret: c.PullSecret})
		}
		for _, value := range c.Env {
			if from := value.From; from != nil && from.Secret != "" {
				pins = append(pins, Pin{from.Secret, from.Version})
			}
		}
	}
	for _, set := range p.Files {
		for _, file := range set {
			if file.Secret != "" {
				pins = append(pins, Pin{file.Secret, file.Version})
			}
		}
	}
	slices.SortFunc(pins, func(a, b Pin) int { return cmp.Or(cmp.Compare(a.Secret, b.Secret), cmp.Compare(a.Version, b.Version)) })
	return slices.Compact(pins)
}
