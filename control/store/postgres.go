package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/zero/zero/internal/loop"
)

// The active process is the one whose session holds this advisory lock. Its second half tells the stores of one database apart.
const (
	lockClass = "1516597871"
	lockKey   = lockClass + `, 'leadership'::regclass::oid::int`
)

const (
	notNullViolation = "23502"
	lockNotAvailable = "55P03"
	readOnly         = "25006"

	redialPause = 200 * time.Millisecond
)

// postgres decides who writes. It frees the lock of a process that dies, and a standby ends the session of one that hangs.
type postgres struct{ config *pgx.ConnConfig }

// OpenPostgres connects to the database of a postgres:// URL, and makes its tables if need be. No error quotes the URL.
func OpenPostgres(ctx context.Context, url string) (*Store, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	s := &Store{backend: &postgres{config}, db: stdlib.OpenDB(*config)}
	s.db.SetMaxOpenConns(maxReaders)
	s.db.SetMaxIdleConns(maxReaders / 2)
	err = checkSessions(ctx, config)
	if err == nil {
		err = s.prepare(ctx, `SELECT pg_advisory_xact_lock(`+lockClass+`, 0)`)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("opening the store in the database %q at %s:%d: %w", config.Database, config.Host, config.Port, err)
	}
	return s, nil
}

// checkSessions refuses a pooler that does not give each connection a session of its own, since a session holds the lock.
// Such a pooler either serves two connections from one session, or moves one between sessions.
func checkSessions(ctx context.Context, config *pgx.ConnConfig) error {
	var conns [2]*pgx.Conn
	for i := range conns {
		conn, err := pgx.ConnectConfig(ctx, config)
		if err != nil {
			return err
		}
		defer session{conn}.release()
		conns[i] = conn
	}
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	var pids [3]int32
	for i := range pids {
		if err := conns[i%2].QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeExec).Scan(&pids[i]); err != nil {
			return err
		}
	}
	if pids[0] == pids[1] || pids[0] != pids[2] {
		return errors.New("its connections share sessions, as behind a pooler in transaction mode; connect directly, or in session mode")
	}
	return nil
}

func (p *postgres) close() {}

func (p *postgres) acquire(ctx context.Context, waiting func() error) (writer, error) {
	for complained := false; ; complained = true {
		var refusal error
		conn, err := p.waitForLock(ctx, func() error {
			complained, refusal = false, waiting()
			return refusal
		})
		switch {
		case err == nil:
			return session{conn}, nil
		case refusal != nil || ctx.Err() != nil:
			return nil, err
		case !complained:
			slog.Warn("control cannot reach PostgreSQL; retrying", "error", err)
		}
		loop.Sleep(ctx, redialPause)
	}
}

// waitForLock opens a session, and waits there for the lock.
func (p *postgres) waitForLock(ctx context.Context, waiting func() error) (_ *pgx.Conn, err error) {
	conn, err := pgx.ConnectConfig(ctx, p.config)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			session{conn}.release()
		}
	}()
	exec := func(sql string, args ...any) error {
		ctx, cancel := context.WithTimeout(ctx, lease)
		defer cancel()
		_, err := conn.Exec(ctx, sql, args...)
		return err
	}
	// What is acknowledged must be on the disk, whatever the server's default.
	if err := exec(`SET lock_timeout = '1s'; SELECT set_config('synchronous_commit', 'on', ` +
		`false) WHERE current_setting('synchronous_commit') = 'off'`); err != nil {
		return nil, err
	}
	var last holder
	var since time.Time
	for {
		now, err := holderOf(ctx, conn)
		switch {
		case err != nil:
			return nil, err
		case now != last:
			last, since = now, time.Now()
		case now.pid != 0 && time.Since(since) >= hungAfter:
			slog.Warn("the active control process has stopped writing; ending its session")
			if err := exec(`SELECT pg_terminate_backend(pid) FROM (`+holders+`) h WHERE pid = $1`, now.pid); err != nil {
				return nil, err
			}
		}
		if now.pid != 0 {
			if err := waiting(); err != nil {
				return nil, err
			}
		}
		// A wait that runs out would be an error in the server's log, every second.
		if err := exec(`DO $$ BEGIN PERFORM pg_advisory_lock(` + lockKey + `); EXCEPTION WHEN SQLSTATE '` + lockNotAvailable +
			`' THEN END $$`); err != nil {
			return nil, err
		}
		now, err = holderOf(ctx, conn)
		if err != nil {
			return nil, err
		} else if now.own {
			return conn, exec(`RESET lock_timeout`)
		}
	}
}

const holders = `SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2 AND classid = ` + lockClass +
	` AND objid = 'leadership'::regclass::oid AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// holder is the session that has the lock. Its activity changes with each of its transactions, and each statement of a long one.
type holder struct {
	pid      int32
	own      bool
	activity string
}

func holderOf(ctx context.Context, conn *pgx.Conn) (h holder, err error) {
	ctx, cancel := context.WithTimeout(ctx, lease)
	defer cancel()
	err = conn.QueryRow(ctx, `SELECT pid, pid = pg_backend_pid(), concat(written, query_start)
		FROM (`+holders+`) h LEFT JOIN pg_stat_activity USING (pid) CROSS JOIN leadership`).Scan(&h.pid, &h.own, &h.activity)
	if errors.Is(err, pgx.ErrNoRows) {
		return holder{}, nil
	}
	return h, err
}

// session writes on the connection that holds the lock, so that it loses both at once.
type session struct{ conn *pgx.Conn }

// transact sends the statements together, which makes them one transaction of one round trip.
func (s session) transact(ctx context.Context, statements []statement) error {
	ctx, cancel := context.WithTimeout(ctx, lease+time.Duration(len(statements))*time.Millisecond+
		time.Duration(size(statements))*time.Microsecond)
	defer cancel()
	batch := &pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, len(statements))}
	for _, statement := range statements {
		batch.Queue(statement.sql, statement.args...)
	}
	err := s.conn.SendBatch(ctx, batch).Close()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); err == nil || ok && !s.conn.IsClosed() && refusal.Code != notNullViolation &&
		refusal.Code != readOnly {
		return err
	}
	return fmt.Errorf("%w: %w", ErrLost, err)
}

func (s session) release() {
	ctx, cancel := context.WithTimeout(context.Background(), redialPause)
	defer cancel()
	_ = s.conn.Close(ctx)
}
