package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/backup"
	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/must"
)

func TestABackupOfAnEarlierFormatIsMigratedAtRestore(t *testing.T) {
	vault, blobs := must.Get(auth.OpenVault(auth.NewKey())), must.Get(images.Open(t.TempDir()))
	lead := func(dir string) (_ *store.Term, closeStore func()) {
		opened := must.Get(store.OpenSQLite(t.Context(), filepath.Join(dir, "zero.db")))
		term := must.Get(opened.Lead(t.Context(), nil))
		return term, func() {
			term.Close()
			opened.Close()
		}
	}
	backUp := func(dir string, objects ...store.Object) []byte {
		term, closeStore := lead(dir)
		defer closeStore()
		var file bytes.Buffer
		must.Do(t, term.Commit(objects), backup.Write(&file, term.Reader, blobs, vault, false))
		return file.Bytes()
	}
	restore := func(dir string, file []byte) error {
		must.Get(backup.Check(bytes.NewReader(file), vault))
		term, closeStore := lead(dir)
		defer closeStore()
		return backup.Restore(bytes.NewReader(file), term, false, blobs, vault, nil)
	}
	// This release cannot load a namespace that is only a name, so it must not try before the migration.
	earlier := backUp(t.TempDir(), store.Object{Kind: "namespace", Key: "games", Value: []byte(`"games"`)})
	dir := t.TempDir()

	store.SetMigrations(t, func(store.Object) ([]store.Object, error) { return nil, errors.New("no good") })
	if err := restore(dir, earlier); err == nil || !strings.Contains(err.Error(), "from format 1 to 2: no good") {
		t.Fatalf("a failing migration gave %v", err)
	}

	store.SetMigrations(t, func(o store.Object) ([]store.Object, error) {
		if o.Kind == "namespace" {
			o.Value = fmt.Appendf(nil, `{"name":%s}`, o.Value)
		}
		return []store.Object{o}, nil
	})
	must.Do(t, restore(dir, earlier))
	later, again := backUp(dir), t.TempDir()
	must.Do(t, restore(again, later))
	term, closeStore := lead(again)
	defer closeStore()
	if got := string(must.Get(term.Get("namespace", "games"))); got != `{"name":"games"}` {
		t.Fatalf("after two restores the namespace is %s, and it should have been migrated once", got)
	}

	store.SetMigrations(t)
	if _, err := backup.Check(bytes.NewReader(later), vault); err == nil || !strings.Contains(err.Error(), "it has format 2") {
		t.Fatalf("the earlier release gave %v", err)
	}
}
