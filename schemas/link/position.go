package link

import (
	"cmp"
	"fmt"
)

// In these query parameters of SessionPath an agent gives what a restored store may lack: the latest Position that it has seen, and
// its subnet.
const (
	PositionParameter = "seen"
	SubnetParameter   = "subnet"
)

// Position is a point in the history of control's store.
type Position struct {
	// Epoch rises each time that a control process becomes the active one.
	Epoch int64 `json:"epoch"`
	// Commits counts that epoch's transactions.
	Commits int64 `json:"commits"`
}

// Compare orders positions by time.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Epoch, other.Epoch), cmp.Compare(p.Commits, other.Commits))
}

func (p Position) String() string { return fmt.Sprintf("%d.%d", p.Epoch, p.Commits) }

// ParsePosition is the inverse of String. Any other text is the position before all others.
func ParsePosition(text string) (p Position) {
	if _, err := fmt.Sscanf(text, "%d.%d", &p.Epoch, &p.Commits); err != nil {
		return Position{}
	}
	return p
}

// UnitPath names a unit without its id.
func UnitPath(namespace, workload, key string) string { return namespace + "/" + workload + "/" + key }
