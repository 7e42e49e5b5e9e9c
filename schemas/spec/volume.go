package spec

import (
	"maps"
	"slices"
)

// The bounds of a volume's size. A smaller one has no room for a journal, and ext4 holds no larger file.
const (
	MinVolumeMiB = 16
	MaxVolumeMiB = 16_000_000
)

// Volume is a disk that outlives its pods. Unless it is shared, each unit of a stateful workload has one to itself.
type Volume struct {
	// SizeMiB is a hard limit, and is reserved on the node. It can only grow.
	SizeMiB int `json:"size_mib" jsonschema:"minimum=16,maximum=16000000"`
	// Shared makes it one volume for all the workload's units, which then run on its node. Other workloads may mount it. Default: false.
	Shared bool `json:"shared,omitzero"`
}

// Writable reports whether the container can write to the mount.
func (m Mount) Writable() bool { return (m.Scratch != "" || m.Volume != "") && !m.ReadOnly }

// HasSharedVolume reports whether one of the pod's own volumes is shared.
func (p *Pod) HasSharedVolume() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.Volumes)), func(v Volume) bool { return v.Shared })
}
