package state_test

import (
	"testing"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
)

func BenchmarkSecretWithManyVersions(b *testing.B) {
	tx := state.NewTx(time.Now(), state.RandomID)
	add := func() {
		tx.AddSecret(record.Secret{Namespace: "default", Name: "key"}, func(string) []byte { return nil })
	}
	for range 10_000 {
		add()
	}
	for b.Loop() {
		tx.Publish(func(*db.Snapshot) {})
		began := tx.Savepoint()
		add()
		if objects, _, err := tx.Seal(began, state.KeepEvents); err != nil || len(objects) != 2 {
			b.Fatalf("a new version stores %d objects: %v", len(objects), err)
		}
	}
}
