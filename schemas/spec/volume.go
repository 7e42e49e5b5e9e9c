package spec

import (
	"maps"
	"slices"
	"strings"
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

// VolumeName is how a pod refers to the mount's volume: by its name in pod.volumes, or as WORKLOAD.VOLUME if it is another's.
func (m Mount) VolumeName() string {
	if m.Workload != "" {
		return SharedVolumeName(m.Workload, m.Volume)
	}
	return m.Volume
}

// SharedVolumeName is the name in its namespace of a workload's shared volume.
func SharedVolumeName(workload, volume string) string { return workload + "." + volume }

// HasSharedVolume reports whether one of the pod's own volumes is shared.
func (p *Pod) HasSharedVolume() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.Volumes)), func(v Volume) bool { return v.Shared })
}

// VolumeNames lists in order the pod's own volumes and those of others that it mounts, as Mount.VolumeName has them.
func (p *Pod) VolumeNames() []string {
	names := sortedKeys(p.Volumes)
	for i := range p.Containers {
		for _, mount := range p.Containers[i].Mounts {
			if mount.Workload != "" {
				names = append(names, mount.VolumeName())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// SharedVolumes lists the shared volumes that a workload's pod has, its own and others', by their names in the namespace.
func (p *Pod) SharedVolumes(workload string) (names []string) {
	for _, name := range p.VolumeNames() {
		if volume, own := p.Volumes[name]; !own {
			names = append(names, name)
		} else if volume.Shared {
			names = append(names, SharedVolumeName(workload, name))
		}
	}
	return names
}

// SharedSizeMiB is the size that a workload's pod gives one of those, or 0 if it is not a shared volume of its own.
func (p *Pod) SharedSizeMiB(workload, volume string) int {
	if name, own := strings.CutPrefix(volume, SharedVolumeName(workload, "")); own && p.Volumes[name].Shared {
		return p.Volumes[name].SizeMiB
	}
	return 0
}

// UnitVolumes lists in order the names of the volumes that each unit has to itself.
func (p *Pod) UnitVolumes() []string {
	return slices.DeleteFunc(sortedKeys(p.Volumes), func(name string) bool { return p.Volumes[name].Shared })
}

// MountingContainer is the index of the first main container that has a matching mount, or else of the first of any role, or else 0.
func (p *Pod) MountingContainer(match func(Mount) bool) int {
	found := -1
	for i, c := range p.Containers {
		mounts := slices.ContainsFunc(c.Mounts, match)
		if mounts && (found < 0 || c.Role == Main && p.Containers[found].Role != Main) {
			found = i
		}
	}
	return max(found, 0)
}

// Seed describes the container whose image and user a new volume starts from. Its one mount, if it has any, is of that volume.
func (p *Pod) Seed(volume string) *Container {
	isVolume := func(m Mount) bool { return m.VolumeName() == volume }
	c := &p.Containers[p.MountingContainer(isVolume)]
	seed := &Container{Name: c.Name, Image: c.Image, PullSecret: c.PullSecret, User: c.RunAs(),
		Resolved: &Resolved{Digest: c.Resolved.Digest, Repository: c.Resolved.Repository}}
	if i := slices.IndexFunc(c.Mounts, isVolume); i >= 0 {
		seed.Mounts = c.Mounts[i : i+1]
	}
	return seed
}
