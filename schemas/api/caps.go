package api

import (
	"cmp"
	"fmt"
	"strings"
)

// SetCaps is the route that caps a namespace.
var SetCaps = route[CapsChange, Namespace]("setCaps", patch, namespacePath+"/caps", 200,
	"Set and remove caps of a namespace, and leave its others. Nothing that runs is stopped.")

// Caps bound what a namespace may use. One that is absent bounds nothing.
type Caps struct {
	// MemoryMiB bounds the sum of its pods' limits.memory_mib.
	MemoryMiB *int `json:"memory_mib,omitzero" jsonschema:"minimum=0,maximum=1000000000000"`
	// DiskMiB bounds its volumes, snapshots and pushed images, with the most that its pods may write elsewhere.
	DiskMiB *int `json:"disk_mib,omitzero" jsonschema:"minimum=0,maximum=1000000000000"`
	// Units bounds how many of its units have a pod at a time.
	Units *int `json:"units,omitzero" jsonschema:"minimum=0,maximum=1000000000000"`
}

func (c Caps) String() string {
	var parts []string
	add := func(limit *int, format string) {
		if limit != nil {
			parts = append(parts, fmt.Sprintf(format, *limit))
		}
	}
	add(c.MemoryMiB, "memory %d MiB")
	add(c.DiskMiB, "disk %d MiB")
	add(c.Units, "units %d")
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// CapsChange sets the caps that it has.
type CapsChange struct {
	Caps
	// Remove names the caps that are to go: memory_mib, disk_mib or units.
	Remove []string `json:"remove,omitempty" jsonschema:"maxItems=3"`
}

// Use is what counts toward a namespace's caps.
type Use struct {
	MemoryMiB int `json:"memory_mib"`
	DiskMiB   int `json:"disk_mib"`
	Units     int `json:"units"`
}

// Plus adds two uses.
func (u Use) Plus(other Use) Use {
	return Use{u.MemoryMiB + other.MemoryMiB, u.DiskMiB + other.DiskMiB, u.Units + other.Units}
}

// Minus takes one use from another.
func (u Use) Minus(other Use) Use { return u.Plus(other.Times(-1)) }

// Times multiplies a use.
func (u Use) Times(n int) Use { return Use{n * u.MemoryMiB, n * u.DiskMiB, n * u.Units} }
