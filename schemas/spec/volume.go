package spec

import "github.com/zero/zero/schemas/strict"

// The bounds of a volume's size. A smaller one has no room for a journal, and ext4 holds no larger file.
const (
	MinVolumeMiB = 16
	MaxVolumeMiB = 16_000_000
)

// Volume is a disk that each unit of a stateful workload has to itself, and that outlives it.
type Volume struct {
	// SizeMiB is a hard limit, and is reserved on the node. It can only grow.
	SizeMiB int `json:"size_mib" jsonschema:"minimum=16,maximum=16000000"`
}

// Writable reports whether the container can write to the mount.
func (m Mount) Writable() bool { return m.Scratch != "" || m.Volume != "" }

func (c *checker) volumes(p *Pod) {
	const advice = `only a stateful workload has volumes; set "stateful": true, or use scratch for what need not outlive a pod`
	for _, name := range sortedKeys(p.Volumes) {
		c.name(strict.Key("pod.volumes", name), name)
	}
	if len(p.Volumes) > 0 && !c.spec.Stateful {
		c.fault("pod.volumes", "dependent", advice)
	}
	c.needs("settings.adopt_volumes", c.spec.Settings.AdoptVolumes, `"stateful": true`, c.spec.Stateful)
}
