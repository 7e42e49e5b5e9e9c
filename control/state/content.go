package state

import (
	"crypto/sha256"
	"errors"
	"maps"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// Content is what a revision runs, with what follows from it. It never changes.
type Content struct {
	Pod  *spec.Pod
	Pins []spec.Pin
	// MemoryMiB and MilliCPU are what the pod reserves of its node.
	MemoryMiB, MilliCPU int
	// Use is what the pod counts for toward its namespace's caps, without its volumes.
	Use api.Use
	// Leases is how many ports of its node the pod takes.
	Leases int
	// Counts are the counters and lists that the pod starts with.
	Counts unit.Counts
	// Overridden is set on the copy by which a run with its own arguments or variables is placed.
	Overridden bool
	// Shares means that the pod has a shared volume, of its own workload or of another.
	Shares bool

	hashes contentHashes
}

// contentHashes cover a pod in four parts: three that a running pod may take, and the rest.
type contentHashes struct {
	files, network, sizes, fixed [sha256.Size]byte
}

// NewContent takes over a planned pod.
func NewContent(pod *spec.Pod) (*Content, error) {
	c := &Content{Pins: pod.Pins(), Counts: pod.Counts()}
	c.setPod(pod)
	c.Shares = len(pod.SharedVolumes("")) > 0
	fixed := *pod
	fixed.Files, fixed.Connects, fixed.Listens = nil, nil, nil
	for _, container := range pod.Containers {
		// The first release pinned pull secrets. Without the pin, its agents too take the secret that they are sent as version 0.
		if container.Resolved != nil && container.Resolved.PullSecretVersion != 0 {
			container.Resolved.PullSecretVersion = 0
		}
	}
	for _, listen := range pod.Listens {
		if listen.TakesLease() {
			c.Leases++
		}
		if !listen.IsLeased() { // leases are fixed, since a pod gets its ports as it is placed
			listen.Public = nil
		}
		listen.From = nil
		fixed.Listens = append(fixed.Listens, listen)
	}
	fixed.Volumes = maps.Clone(pod.Volumes)
	for name, volume := range fixed.Volumes {
		volume.SizeMiB = 0
		fixed.Volumes[name] = volume
	}
	var filesErr, networkErr, sizesErr, fixedErr error
	c.hashes.sizes, sizesErr = hash(&spec.Pod{Volumes: pod.Volumes})
	c.hashes.files, filesErr = hash(&spec.Pod{Files: pod.Files})
	c.hashes.network, networkErr = hash(&spec.Pod{Connects: pod.Connects, Listens: pod.Listens})
	c.hashes.fixed, fixedErr = hash(&fixed)
	return c, errors.Join(filesErr, networkErr, sizesErr, fixedErr)
}

// WithLimits is what a pod takes that has a unit's own limits. Only placement and caps may use it.
func (c *Content) WithLimits(limits spec.UnitLimits) *Content {
	if limits == (spec.UnitLimits{}) {
		return c
	}
	own := *c
	own.setPod(new(c.Pod.ForUnit(spec.UnitValues{Limits: limits})))
	return &own
}

func (c *Content) setPod(pod *spec.Pod) {
	c.Pod, c.Use = pod, podUse(pod)
	c.MemoryMiB, c.MilliCPU = reserved(pod, spec.Limits.ReservedMiB), reserved(pod, spec.Limits.ReservedMilliCPU)
}

// reserved is the sum over the containers that run together, or the largest init container's if that is more.
func reserved(pod *spec.Pod, amount func(spec.Limits) int) int {
	together, alone := 0, 0
	for _, container := range pod.Containers {
		if container.Role == spec.Init {
			alone = max(alone, amount(container.Limits))
		} else {
			together += amount(container.Limits)
		}
	}
	return max(together, alone)
}

func hash(pod *spec.Pod) ([sha256.Size]byte, error) {
	data, err := json.Marshal(pod, json.Deterministic(true))
	return sha256.Sum256(data), err
}

// Equal reports whether two revisions run the very same.
func (c *Content) Equal(other *Content) bool { return c.hashes == other.hashes }

// SameFiles reports whether two revisions have the same files.
func (c *Content) SameFiles(other *Content) bool { return c.hashes.files == other.hashes.files }

// SameNetwork reports whether two revisions have the same connects and listens.
func (c *Content) SameNetwork(other *Content) bool { return c.hashes.network == other.hashes.network }

// SameSizes reports whether two revisions have the same volumes, of the same sizes.
func (c *Content) SameSizes(other *Content) bool { return c.hashes.sizes == other.hashes.sizes }

// Adopts reports whether this revision differs from an earlier one at most in files that a running pod can swap.
// Only a greater change gives a finished unit another pod.
func (c *Content) Adopts(earlier *Content) bool {
	return c.SameNetwork(earlier) && c.AdoptsButForNetwork(earlier)
}

// AdoptsButForNetwork is Adopts, whatever the connects, from and balanced public ports.
func (c *Content) AdoptsButForNetwork(earlier *Content) bool {
	return c.SameSizes(earlier) && c.sameProcesses(earlier)
}

// sameProcesses reports whether the containers of an earlier revision's pod could run on under this one.
func (c *Content) sameProcesses(earlier *Content) bool {
	return c.hashes.fixed == earlier.hashes.fixed && (c.SameFiles(earlier) || c.Pod.OnConfigChange.Action != spec.ConfigRestart)
}

// UpdatesInPlace reports whether a running pod of an earlier revision moves to the next without being replaced, on any node.
func (v View) UpdatesInPlace(next, earlier *Content) bool {
	return next.SameSizes(earlier) && v.updatesButForSizes(next, earlier)
}

func (v View) updatesButForSizes(next, earlier *Content) bool {
	return next.sameProcesses(earlier) && (next.SameNetwork(earlier) || v.NodeThatKeepsFlows() == nil)
}

// NodeThatKeepsFlows finds a node whose agent is too old to end the flows that a change of network no longer allows, or gives nil.
// Any node counts, since callers and public clients reach a pod through others than its own.
func (v View) NodeThatKeepsFlows() *Node { return v.NodeOlderThan(link.ProtocolEndingFlows) }

// NodeOlderThan finds a node whose agent does not speak a protocol yet, or gives nil.
func (v View) NodeOlderThan(protocol int) *Node {
	for _, n := range Nodes.All(v) {
		if n.Host != nil && n.Protocol < protocol {
			return n
		}
	}
	return nil
}

// PushedImages lists the digests that nodes pull from control.
func (c *Content) PushedImages() (digests []string) {
	for _, container := range c.Pod.Containers {
		if container.Resolved.Repository == "" {
			digests = append(digests, container.Resolved.Digest)
		}
	}
	return digests
}

// HasVolumes reports whether the pod has a volume of any kind.
func (c *Content) HasVolumes() bool { return c.Shares || len(c.Pod.Volumes) > 0 }
