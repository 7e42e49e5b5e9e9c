package spec

import (
	"fmt"
	"slices"

	"github.com/zero/zero/schemas/strict"
)

// Root is where a container's writable layer is kept.
type Root struct {
	// Volume names a disk from the pod's volumes. It is not shared, and nothing else uses it.
	Volume string `json:"volume"`
}

// RootContainer is the container that keeps its root on a volume, or nil.
func (p *Pod) RootContainer(volume string) *Container {
	if i := slices.IndexFunc(p.Containers, func(c Container) bool { return c.Root != nil && c.Root.Volume == volume }); i >= 0 {
		return &p.Containers[i]
	}
	return nil
}

// WithRootImages gives a planned pod in which each kept root has the image that a function gives for its volume, unless that is nil.
func (p Pod) WithRootImages(imageOf func(volume string) *Resolved) Pod {
	p.Containers = slices.Clone(p.Containers)
	for i := range p.Containers {
		c := &p.Containers[i]
		if c.Root == nil {
			continue
		}
		if image := imageOf(c.Root.Volume); image != nil {
			c.Image, c.Resolved = image.Image, image
		}
	}
	return p
}

func (c *checker) root(field string, container *Container) {
	if container.Root == nil {
		return
	}
	pod, name := &c.spec.Pod, container.Root.Volume
	mounts := func(other Container) bool {
		return slices.ContainsFunc(other.Mounts, func(m Mount) bool { return m.VolumeName() == name })
	}
	field += ".volume"
	switch {
	case !reference(c, field, name, "pod.volumes", pod.Volumes):
	case pod.Volumes[name].Shared:
		c.fault(field, "reference", fmt.Sprintf(`a root belongs to one unit; remove "shared" from %s`, strict.Key("pod.volumes", name)))
	case pod.RootContainer(name).Name != container.Name:
		c.fault(field, "unique", "another container keeps its root on this volume; give each a volume of its own")
	case slices.ContainsFunc(pod.Containers, mounts):
		c.fault(field, "exclusive", "a volume that keeps a root cannot be mounted too; give the mount another volume")
	}
}
