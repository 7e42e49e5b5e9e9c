package state

import (
	"crypto/sha256"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/spec"
)

// Content is what a revision runs, with what follows from it. It never changes.
type Content struct {
	Pod  *spec.Pod
	Pins []spec.Pin
	// MemoryMiB is the most that the pod can use at one time.
	MemoryMiB int
	// Leases is how many ports of its node the pod takes.
	Leases int

	whole, fixed [sha256.Size]byte // hashes: of everything, and of what a running pod cannot swap
}

// NewContent takes over a planned pod.
func NewContent(pod *spec.Pod) (*Content, error) {
	c := &Content{Pod: pod, Pins: pod.Pins(), MemoryMiB: pod.MemoryMiB()}
	fixed := *pod
	fixed.Files = nil
	for _, container := range pod.Containers {
		c.MemoryMiB = max(c.MemoryMiB, container.Limits.MemoryMiB)
		// The first release pinned pull secrets. Without the pin, its agents too take the secret that they are sent as version 0.
		if container.Resolved != nil && container.Resolved.PullSecretVersion != 0 {
			container.Resolved.PullSecretVersion = 0
		}
	}
	for _, listen := range pod.Listens {
		if listen.Public != nil && listen.Public.PerUnit {
			c.Leases++
		}
	}
	var err error
	c.whole, err = hash(pod)
	if err == nil {
		c.fixed, err = hash(&fixed)
	}
	return c, err
}

func hash(pod *spec.Pod) ([sha256.Size]byte, error) {
	data, err := json.Marshal(pod, json.Deterministic(true))
	return sha256.Sum256(data), err
}

// Equal reports whether two revisions run the very same.
func (c *Content) Equal(other *Content) bool { return c.whole == other.whole }

// Adopts reports whether a running pod of an earlier revision moves to this one without being replaced.
func (c *Content) Adopts(earlier *Content) bool {
	return c.Equal(earlier) || c.fixed == earlier.fixed && c.Pod.OnConfigChange.Action != spec.ConfigRestart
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
