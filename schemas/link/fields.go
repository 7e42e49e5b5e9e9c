package link

import (
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// laterContainerFields lists the fields of a container that agents act on only from some protocol on.
var laterContainerFields = []struct {
	name     string
	protocol int
	isSet    func(c *spec.Container) bool
}{
	{"readiness.start_seconds", 2, func(c *spec.Container) bool { return c.Readiness != nil && c.Readiness.StartSeconds != 0 }},
	{"liveness.start_seconds", 2, func(c *spec.Container) bool { return c.Liveness != nil && c.Liveness.StartSeconds != 0 }},
}

// UnsupportedField names the first field of a pod that an agent of a protocol would silently ignore, or gives "".
func UnsupportedField(pod spec.Pod, protocol int) string {
	for i := range pod.Containers {
		for _, field := range laterContainerFields {
			if protocol < field.protocol && field.isSet(&pod.Containers[i]) {
				return strict.Index("pod.containers", i) + "." + field.name
			}
		}
	}
	return ""
}
