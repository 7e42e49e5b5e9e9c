// Package state is control's picture of the cluster: tables of stored records, of what agents report, and of indexes over both.
//
// A View reads, and a Tx writes. Everything that either gives out is read-only, since snapshots share it: to change a
// row, call its Update method, which keeps the indexes right. What must be stored, sent or woken is derived from the
// transaction's changes, so nothing follows a write. Nothing here decides, locks or does I/O, but for reading the store.
package state

import (
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/control/db"
)

// View is the cluster at one instant.
type View struct{ *db.Snapshot }

// Tx changes the cluster. Its View shows its own writes.
type Tx struct {
	View
	*db.Tx
	// Now and NewID are all that a decision may take from outside the state.
	Now   time.Time
	NewID func() string
}

// NewTx makes an empty cluster.
func NewTx(now time.Time, newID func() string) *Tx {
	tables := db.NewTx()
	return &Tx{View: View{tables.Current()}, Tx: tables, Now: now, NewID: newID}
}

// RandomID is the NewID of a real cluster.
func RandomID() string { return strings.ToLower(rand.Text()[:16]) }

// Key is that of a workload, secret, volume or grant in its table.
func Key(namespace, name string) string { return namespace + "/" + name }

// NumberKey is a part of a key that sorts as the number does.
func NumberKey[N ~int | ~int64](number N) string {
	const zeros = "0000000000000000000"
	digits := strconv.FormatInt(int64(number), 10)
	return zeros[len(digits):] + digits
}
