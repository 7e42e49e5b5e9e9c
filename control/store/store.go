// Package store keeps control's objects in SQL: one plain table of JSON values by kind and key.
// SQLite and PostgreSQL run the same statements. Only a Term writes objects, and each of its
// transactions checks its epoch, so a control process that has been replaced changes nothing.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/schemas/api"
)

// maxReaders bounds the connections that read.
const maxReaders = 8

// Keys and values are bytes, so that no database's encoding or collation has a say in them.
var tables = []string{
	`CREATE TABLE IF NOT EXISTS objects (kind TEXT NOT NULL, key BYTEA NOT NULL, value BYTEA NOT NULL, PRIMARY KEY (kind, key))`,
	`CREATE TABLE IF NOT EXISTS leadership (epoch BIGINT NOT NULL, commits BIGINT NOT NULL, written BIGINT NOT NULL)`,
	`CREATE TABLE IF NOT EXISTS members (url TEXT PRIMARY KEY, seen BIGINT NOT NULL, claim TEXT NOT NULL)`,
	`CREATE TABLE IF NOT EXISTS blobs (digest TEXT NOT NULL, part BIGINT NOT NULL, content BYTEA NOT NULL, PRIMARY KEY (digest, part))`,
	`INSERT INTO leadership VALUES (0, 0, 0)`,
}

const (
	insertObject = `INSERT INTO objects VALUES ($1, $2, $3) ON CONFLICT (kind, key) DO `
	putObject    = insertObject + `UPDATE SET value = excluded.value`
	removeObject = `DELETE FROM objects WHERE kind = $1 AND key = $2`
)

// The kinds that are used outside control's engine, besides KindTerm.
const (
	// KindAuthority is that of the one object that holds the CA, sealed with the secrets' key.
	KindAuthority = "authority"
	// KindRestoring is that of the object that a store has from a restore's first commit to its last.
	KindRestoring = "restoring"
)

// Object is one row. In a commit, a nil Value deletes it.
type Object struct {
	Kind, Key string
	Value     []byte
}

// Store is safe for concurrent use.
type Store struct {
	backend backend
	db      *sql.DB
}

// backend is what differs between the databases.
type backend interface {
	// acquire waits until this process may be the only writer. It calls waiting about once a second while another is.
	acquire(ctx context.Context, waiting func() error) (writer, error)
	close()
}

// writer is the right to write.
type writer interface {
	// transact runs all of the statements durably, or none.
	transact(context.Context, []statement) error
	release()
}

type statement struct {
	sql  string
	args []any
}

func do(sql string, args ...any) statement { return statement{sql, args} }

// size is about how many bytes the statements carry.
func size(statements []statement) (bytes int) {
	for _, s := range statements {
		for _, arg := range s.args {
			data, _ := arg.([]byte)
			bytes += len(data)
		}
	}
	return bytes
}

// prepare makes the tables of a new store, and checks the format of any other. The first statements keep others from doing so at once.
func (s *Store) prepare(ctx context.Context, first ...string) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	run := func(statements ...string) (err error) {
		for i := 0; i < len(statements) && err == nil; i++ {
			_, err = tx.ExecContext(ctx, statements[i])
		}
		return err
	}
	if err := run(append(first, `CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL)`)...); err != nil {
		return err
	}
	var found int
	switch err := tx.QueryRowContext(ctx, `SELECT version FROM format`).Scan(&found); {
	case errors.Is(err, sql.ErrNoRows):
		if err := run(append(tables, fmt.Sprintf(`INSERT INTO format VALUES (%d)`, Format()))...); err != nil {
			return err
		}
	case err != nil:
		return err
	case CheckFormat(found) != nil:
		return CheckFormat(found)
	}
	return tx.Commit()
}

// Close closes the store, once its term has ended.
func (s *Store) Close() error {
	s.backend.close()
	return s.db.Close()
}

// Shared reports whether other control processes can use the store too.
func (s *Store) Shared() bool {
	_, shared := s.backend.(*postgres)
	return shared
}

// Reader reads objects until a context ends.
type Reader struct {
	ctx context.Context
	db  *sql.DB
}

// Reader needs no term.
func (s *Store) Reader(ctx context.Context) Reader { return Reader{ctx, s.db} }

// Get reads one value. It is nil if there is none.
func (r Reader) Get(kind, key string) (value []byte, err error) {
	err = r.db.QueryRowContext(r.ctx, `SELECT value FROM objects WHERE kind = $1 AND key = $2`, kind, []byte(key)).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return value, unavailable(err)
}

// Scan visits the objects of a kind whose keys have a prefix, in the order of their keys. visit must not keep the value.
func (r Reader) Scan(kind, prefix string, visit func(key string, value []byte) error) error {
	return r.scan("value", kind, prefix, visit)
}

// Keys is Scan without the cost of the values.
func (r Reader) Keys(kind, prefix string, visit func(key string) error) error {
	return r.scan("NULL", kind, prefix, func(key string, _ []byte) error { return visit(key) })
}

func (r Reader) scan(column, kind, prefix string, visit func(key string, value []byte) error) error {
	var key, value sql.RawBytes
	query := do(`SELECT key, `+column+` FROM objects WHERE kind = $1 AND key >= $2 AND key < $3 ORDER BY key`, kind, []byte(prefix),
		[]byte(prefix+"\xff"))
	return r.each(query, func() error { return visit(string(key), value) }, &key, &value)
}

// Pick visits those objects of a kind that have one of the keys, in few round trips. visit must not keep the value.
func (r Reader) Pick(kind string, keys []string, visit func(key string, value []byte) error) error {
	var key, value sql.RawBytes
	for some := range slices.Chunk(keys, 256) {
		args, places := []any{kind}, make([]string, len(some))
		for i, key := range some {
			args, places[i] = append(args, []byte(key)), "$"+strconv.Itoa(i+2)
		}
		query := do(`SELECT key, value FROM objects WHERE kind = $1 AND key IN (`+strings.Join(places, ", ")+`)`, args...)
		if err := r.each(query, func() error { return visit(string(key), value) }, &key, &value); err != nil {
			return err
		}
	}
	return nil
}

// Dump visits every object as it was at one instant, while commits go on. visit must not keep the value.
func (r Reader) Dump(visit func(Object) error) error {
	var kind, key, value sql.RawBytes
	return r.each(do(`SELECT kind, key, value FROM objects`), func() error { return visit(Object{string(kind), string(key), value}) },
		&kind, &key, &value)
}

// each fills the columns from every row of a query in turn.
func (r Reader) each(query statement, visit func() error, columns ...any) error {
	rows, err := r.db.QueryContext(r.ctx, query.sql, query.args...)
	if err != nil {
		return unavailable(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return unavailable(rows.Err())
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return api.Errorf(api.Unavailable, "control cannot reach its store: %v; try again", err)
}

// InsertIfAbsent stores an object unless there is one already. It needs no term, since it changes nothing that anyone has read.
func (s *Store) InsertIfAbsent(ctx context.Context, object Object) error {
	_, err := s.db.ExecContext(ctx, insertObject+`NOTHING`, object.Kind, []byte(object.Key), object.Value)
	return err
}

// Member is a control process that uses a shared store.
type Member struct {
	URL  string
	Seen time.Time
	// KeyRequest is the hash of the token with which it asks for the secrets' key, while it does.
	KeyRequest string
}

// memberRetention is how long a member stays listed after it was last seen.
const memberRetention = 7 * 24 * time.Hour

// Announce lists a member as seen now.
func (s *Store) Announce(ctx context.Context, url, keyRequest string) error {
	_, err := s.db.ExecContext(ctx,
		`INSERT INTO members VALUES ($1, $2, $3) ON CONFLICT (url) DO UPDATE SET seen = excluded.seen, claim = excluded.claim`,
		url, time.Now().UnixMilli(), keyRequest)
	return unavailable(err)
}

// Members lists those that have been seen lately, in the order of their URLs.
func (r Reader) Members() (members []Member, err error) {
	var member Member
	var seen int64
	query := do(`SELECT url, seen, claim FROM members WHERE seen > $1 ORDER BY url`, time.Now().Add(-memberRetention).UnixMilli())
	err = r.each(query, func() error {
		member.Seen = time.UnixMilli(seen).UTC()
		members = append(members, member)
		return nil
	}, &member.URL, &seen, &member.KeyRequest)
	return members, err
}
