// Package store keeps control's objects in SQL: one plain table of JSON values by kind and key.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"

	_ "modernc.org/sqlite" // the driver
)

// format is the version of the tables and of the values in them.
const format = 1

// Object is one row. In a commit, a nil Value deletes it.
type Object struct {
	Kind, Key string
	Value     []byte
}

// Store is safe for concurrent use.
type Store struct {
	db          *sql.DB
	put, remove *sql.Stmt
	reserve     reserve
}

// Open opens the SQLite file at an absolute path, and creates it if need be.
func Open(path string) (*Store, error) {
	// SQLite gives its journal the mode of the database, and would make that readable by all.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	file.Close()
	pragmas := url.Values{"_pragma": {"busy_timeout(5000)", "journal_mode(WAL)", "synchronous(FULL)", "secure_delete(FAST)"}}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: pragmas.Encode()}).String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	s := &Store{db: db, reserve: reserve(path + "-reserve")}
	if err := s.reserve.spend(s.prepare); err != nil {
		db.Close()
		return nil, fmt.Errorf("opening the store %s: %w", path, err)
	}
	s.reserve.fill()
	return s, nil
}

func (s *Store) prepare() (err error) {
	if _, err := s.db.Exec(`CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL)`); err != nil {
		return err
	}
	var found int
	switch err := s.db.QueryRow(`SELECT version FROM format`).Scan(&found); {
	case errors.Is(err, sql.ErrNoRows):
		if _, err := s.db.Exec(`CREATE TABLE IF NOT EXISTS objects (
			kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key))`); err != nil {
			return err
		}
		if _, err := s.db.Exec(`INSERT INTO format VALUES ($1)`, format); err != nil {
			return err
		}
	case err != nil:
		return err
	case found != format:
		return fmt.Errorf("it has format %d, and this release reads format %d; run the release of Zero that wrote it, or a newer one", found, format)
	}
	if s.remove, err = s.db.Prepare(`DELETE FROM objects WHERE kind = $1 AND key = $2`); err != nil {
		return err
	}
	s.put, err = s.db.Prepare(`INSERT INTO objects VALUES ($1, $2, $3) ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value`)
	return err
}

// Close closes the store.
func (s *Store) Close() error { return s.db.Close() }

// Commit writes all of the objects durably, or none.
func (s *Store) Commit(objects []Object) error {
	if isSmall(objects) {
		return s.reserve.spend(func() error { return s.commit(objects) })
	}
	return s.commit(objects)
}

func (s *Store) commit(objects []Object) error {
	tx, err := s.db.BeginTx(context.Background(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	put, remove := tx.Stmt(s.put), tx.Stmt(s.remove)
	for _, object := range objects {
		if object.Value == nil {
			_, err = remove.Exec(object.Kind, object.Key)
		} else {
			_, err = put.Exec(object.Kind, object.Key, string(object.Value))
		}
		if err != nil {
			return err
		}
	}
	return tx.Commit()
}

// Get reads one value. It is nil if there is none.
func (s *Store) Get(kind, key string) (value []byte, err error) {
	err = s.db.QueryRow(`SELECT value FROM objects WHERE kind = $1 AND key = $2`, kind, key).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return value, err
}

// Scan visits the objects of a kind whose ASCII keys have a prefix, in the order of their keys. visit must not use the store.
func (s *Store) Scan(kind, prefix string, visit func(key string, value []byte) error) error {
	rows, err := s.db.Query(`SELECT key, value FROM objects WHERE kind = $1 AND key >= $2 AND key < $3 ORDER BY key`, kind, prefix, prefix+"\x7f")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var key string
		var value []byte
		if err := rows.Scan(&key, &value); err != nil {
			return err
		}
		if err := visit(key, value); err != nil {
			return err
		}
	}
	return rows.Err()
}
