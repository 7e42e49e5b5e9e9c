package spec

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
