package state

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func TestTheRecordIsBoundedAndReadAcrossPages(t *testing.T) {
	opened, err := store.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "zero.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	objects, err := opened.Lead(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer objects.Close()
	tx := NewTx(time.Now(), RandomID)
	add := func(count int) {
		began := tx.Savepoint()
		for range count {
			tx.Audit(api.AuditEntry{})
		}
		changed, _, err := tx.Seal(began, KeepEvents)
		must.Do(t, err, objects.Commit(changed))
	}
	read := func(newest, limit int) string {
		found, err := ReadAudit(objects, newest, limit, func(e *api.AuditEntry) bool { return e.Sequence%50 == 0 })
		var sequences []int
		for _, entry := range found {
			sequences = append(sequences, entry.Sequence)
		}
		return fmt.Sprint(sequences, err)
	}
	add(320)
	if got := read(299, 4); got != "[250 200 150 100] <nil>" {
		t.Errorf("a part is %s", got)
	}
	lastAudit.Put(tx, "", new(keepAudit))
	add(160)
	if got := read(320, 100); got != "[300 250 200] <nil>" {
		t.Errorf("the oldest that are kept are %s", got)
	}
}
