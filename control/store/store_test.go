package store

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestCommitsAreSyncedAndANewerFormatIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a ?b#c%20.db")
	s, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	var journal, file string
	var synchronous int
	err = s.db.QueryRow(`SELECT journal_mode, synchronous, file FROM pragma_journal_mode, pragma_synchronous, pragma_database_list`).Scan(&journal, &synchronous, &file)
	const full = 2
	if err != nil || journal != "wal" || synchronous != full || file != path {
		t.Fatalf("journal %s, synchronous %d, file %s: %v", journal, synchronous, file, err)
	}
	if _, err := s.db.Exec(`UPDATE format SET version = version + 1`); err != nil {
		t.Fatal(err)
	}
	s.Close()
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "has format 2") {
		t.Fatalf("got %v", err)
	}
}
