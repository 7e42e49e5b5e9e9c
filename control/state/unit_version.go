package state

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Version stands for what a change by a caller rests on: the unit, its allocation, and the labels and user data that callers gave it.
// It leaves out what the pod publishes, or a pod could keep every conditional change from succeeding.
func (u *UnitRow) Version() string {
	hash, allocation := sha256.New(), ""
	if u.Allocation != nil {
		allocation = u.Allocation.ID
	}
	_, _ = fmt.Fprintf(hash, "%s %d %s %q ", u.ID, u.Generation, allocation, u.EffectiveLabels()) // fmt sorts a map, and a hash cannot fail
	hash.Write(u.EffectiveUserData())
	return hex.EncodeToString(hash.Sum(nil)[:12])
}
