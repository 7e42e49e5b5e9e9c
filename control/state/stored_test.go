package state_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
)

func TestARecordIsAlwaysStoredAsTheSameBytes(t *testing.T) {
	encode := func() []byte {
		tx := state.NewTx(time.Time{}, nil)
		tx.AddNode(&record.Node{Name: "a", Labels: map[string]string{"region": "r", "zone": "z", "disk": "ssd"}})
		objects, _, err := tx.Seal(0, state.KeepEvents)
		must.Do(t, err)
		return objects[0].Value
	}
	first := encode()
	for range 50 {
		if next := encode(); !bytes.Equal(first, next) {
			t.Fatalf("one node is stored as %s and as %s", first, next)
		}
	}
}
