package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

// sqlite is a file that one process uses. Its writes have a connection of their own, so that no reader holds them up.
type sqlite struct {
	db       *sql.DB
	prepared map[string]*sql.Stmt
	reserve  reserve
}

// OpenSQLite opens the file at an absolute path, and creates it if need be.
func OpenSQLite(ctx context.Context, path string) (*Store, error) {
	// SQLite gives its journal the mode of the database, and would make that readable by all.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	file.Close()
	pragmas := url.Values{"_pragma": {"busy_timeout(5000)", "journal_mode(WAL)", "synchronous(FULL)", "secure_delete(FAST)"}}
	source := (&url.URL{Scheme: "file", Path: path, RawQuery: pragmas.Encode()}).String()
	b := &sqlite{prepared: map[string]*sql.Stmt{}, reserve: reserve(path + "-reserve")}
	s := &Store{backend: b}
	for _, db := range []**sql.DB{&b.db, &s.db} {
		*db, err = sql.Open("sqlite", source)
		if err != nil {
			return nil, err
		}
	}
	b.db.SetMaxOpenConns(1)
	s.db.SetMaxIdleConns(1)
	s.db.SetMaxOpenConns(maxReaders)
	if err := b.reserve.spend(func() error { return s.prepare(ctx) }); err != nil {
		s.Close()
		return nil, fmt.Errorf("opening the store %s: %w", path, err)
	}
	b.reserve.fill()
	return s, nil
}

func (b *sqlite) acquire(context.Context, func() error) (writer, error) { return b, nil }

func (b *sqlite) release() {}

func (b *sqlite) close() { b.db.Close() }

func (b *sqlite) transact(_ context.Context, statements []statement) (err error) {
	// A few large transactions would use the reserve up.
	if size(statements) <= reserveStep {
		err = b.reserve.spend(func() error { return b.run(statements) })
	} else {
		err = b.run(statements)
	}
	if failed, ok := errors.AsType[*driver.Error](err); ok && failed.Code() == codes.SQLITE_CONSTRAINT_NOTNULL {
		return ErrLost
	}
	return err
}

func (b *sqlite) run(statements []statement) error {
	for _, s := range statements {
		if b.prepared[s.sql] == nil {
			prepared, err := b.db.Prepare(s.sql)
			if err != nil {
				return err
			}
			b.prepared[s.sql] = prepared
		}
	}
	tx, err := b.db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	bound := map[string]*sql.Stmt{}
	for _, s := range statements {
		if bound[s.sql] == nil {
			bound[s.sql] = tx.Stmt(b.prepared[s.sql])
		}
		if _, err := bound[s.sql].Exec(s.args...); err != nil {
			return err
		}
	}
	return tx.Commit()
}
