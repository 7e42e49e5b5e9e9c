package plan

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/spec"
)

// addImageVolumes writes the volumes and mounts that pod.image_volume_mib stands for, and removes that field.
func addImageVolumes(s *spec.Spec) {
	pod := &s.Pod
	if pod.ImageVolumeMiB == 0 || !s.Stateful {
		return
	}
	for i := range pod.Containers {
		c := &pod.Containers[i]
		if c.Role == spec.Init || !isResolved(c) {
			continue
		}
		for _, declared := range slices.Sorted(slices.Values(c.Resolved.Volumes)) {
			declared = path.Clean("/" + declared)
			name := imageVolumeName(c.Name, declared)
			if _, taken := pod.Volumes[name]; taken || declared == "/" || isMounted(c, declared) {
				continue
			}
			if pod.Volumes == nil {
				pod.Volumes = map[string]spec.Volume{}
			}
			pod.Volumes[name] = spec.Volume{SizeMiB: pod.ImageVolumeMiB}
			c.Mounts = append(c.Mounts, spec.Mount{Volume: name, Path: declared})
		}
	}
	pod.ImageVolumeMiB = 0
}

// isMounted reports whether something is mounted at a directory, or above it. A kept root is above all.
func isMounted(c *spec.Container, dir string) bool {
	return c.Root != nil || slices.ContainsFunc(c.Mounts, func(m spec.Mount) bool { return strings.HasPrefix(dir+"/", m.Path+"/") })
}

// imageVolumeName depends on nothing else in the spec, so that every revision finds the same data at the path.
func imageVolumeName(container, dir string) string {
	name := container + strings.ReplaceAll(dir, "/", "-")
	if spec.CheckName(name) == nil && !strings.Contains(dir, "-") {
		return name
	}
	sum := sha256.Sum256([]byte(container + dir))
	return fmt.Sprintf("%.50s-%x", container, sum[:4])
}
