package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/link"
)

const (
	heartbeatPeriod = time.Second
	// lease is how long after a transaction its writer may assume that it is still the only one.
	lease = 4 * time.Second
	// hungAfter is how long a standby watches a silent writer before it ends that one's session. It exceeds the lease.
	hungAfter = 5 * time.Second

	// KindTerm is that of the objects that say how far earlier terms came.
	KindTerm  = "term"
	keptTerms = 1000
)

// fence starts every transaction. For any epoch but the latest it writes NULL, which fails the transaction in both databases.
const fence = `UPDATE leadership SET epoch = CASE WHEN epoch = $1 THEN epoch END, commits = $2, written = $3`

// ErrLost marks the errors that end a term.
var ErrLost = errors.New("this control process is no longer the active one")

// termEnd is how far a term came.
type termEnd struct {
	link.Position `json:"position"`
	// Written is when it last wrote, in Unix milliseconds.
	Written int64 `json:"written"`
}

// Term is one process's time as the store's only writer. It is safe for concurrent use.
type Term struct {
	Reader
	store *Store
	end   context.CancelCauseFunc
	beats sync.WaitGroup
	// earlier holds the terms that this one follows, oldest first.
	earlier []termEnd

	epoch   int64
	commits atomic.Int64
	// confirmed is when the last transaction that succeeded began.
	confirmed atomic.Pointer[time.Time]

	mutex  sync.Mutex
	writer writer
}

// Lead waits until this process is the only writer, and starts an epoch. While another is, it calls
// waiting about once a second, and gives up if that fails. The term must be closed.
func (s *Store) Lead(ctx context.Context, waiting func() error) (*Term, error) {
	w, err := s.backend.acquire(ctx, waiting)
	if err != nil {
		return nil, err
	}
	t := &Term{store: s, writer: w}
	detached, end := context.WithCancelCause(context.WithoutCancel(ctx))
	t.Reader, t.end = s.Reader(detached), end
	if err := t.begin(ctx); err != nil {
		t.Close()
		return nil, err
	}
	if s.Shared() {
		t.beats.Go(t.heartbeat)
	}
	if err := t.migrate(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// begin records how far the last term came. Epochs follow the clock, so that one begun from an old copy of the store is still new.
func (t *Term) begin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lease)
	defer cancel()
	var last termEnd
	if err := t.db.QueryRowContext(ctx, `SELECT epoch, commits, written FROM leadership`).Scan(&last.Epoch, &last.Commits,
		&last.Written); err != nil {
		return unavailable(err)
	}
	if err := t.store.Reader(ctx).Scan(KindTerm, "", func(_ string, value []byte) error {
		t.earlier = append(t.earlier, termEnd{})
		return json.Unmarshal(value, &t.earlier[len(t.earlier)-1])
	}); err != nil {
		return err
	}
	value, err := json.Marshal(last)
	if err != nil {
		return err
	}
	key := func(r termEnd) []byte { return fmt.Appendf(nil, "%019d", r.Epoch) }
	now := time.Now()
	t.earlier = append(t.earlier, last)
	for _, r := range t.earlier {
		t.epoch = max(t.epoch, r.Epoch+1, now.UnixMilli())
	}
	statements := []statement{
		do(fence, last.Epoch, 0, now.UnixMilli()), do(`UPDATE leadership SET epoch = $1`, t.epoch),
		do(putObject, KindTerm, key(last), value),
	}
	for ; len(t.earlier) > keptTerms; t.earlier = t.earlier[1:] {
		statements = append(statements, do(removeObject, KindTerm, key(t.earlier[0])))
	}
	t.confirmed.Store(&now)
	return unavailable(t.writer.transact(ctx, statements))
}

// heartbeat shows the standbys that this process is alive, and this process that it is still the writer.
func (t *Term) heartbeat() {
	for loop.Sleep(t.ctx, heartbeatPeriod) {
		_ = t.confirm(heartbeatPeriod / 2) // a failure that matters ends the term
	}
}

func (t *Term) confirm(within time.Duration) error {
	if time.Since(*t.confirmed.Load()) < within {
		return context.Cause(t.ctx)
	}
	return t.transact(nil)
}

// Check returns nil if no other process can have become the writer. That costs nothing unless this one has been held up.
func (t *Term) Check() error {
	if !t.store.Shared() {
		return nil
	}
	return t.confirm(lease)
}

// Context ends with the term, and has the reason as its cause.
func (t *Term) Context() context.Context { return t.ctx }

// Close ends the term, and lets another process begin one.
func (t *Term) Close() {
	t.end(ErrLost)
	t.beats.Wait()
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.writer.release()
}

// Position is that of the last commit.
func (t *Term) Position() link.Position {
	return link.Position{Epoch: t.epoch, Commits: t.commits.Load()}
}

// Lacks reports whether the store has lost commits up to a position that a node has seen, and if so when the last that it has was made.
func (t *Term) Lacks(seen link.Position) (since time.Time, lacks bool) {
	if seen.Epoch == t.epoch {
		return time.UnixMilli(t.epoch), seen.Commits > t.commits.Load()
	}
	for i := len(t.earlier) - 1; i >= 0; i-- {
		if r := t.earlier[i]; r.Epoch <= seen.Epoch {
			return time.UnixMilli(max(r.Written, r.Epoch)), r.Compare(seen) < 0
		}
	}
	return time.Time{}, false
}

// Commit writes all of the objects durably and in order, or none.
func (t *Term) Commit(objects []Object) error { return t.transact(statementsFor(objects)) }

func statementsFor(objects []Object) []statement {
	statements := make([]statement, len(objects))
	for i, object := range objects {
		if object.Value == nil {
			statements[i] = do(removeObject, object.Kind, []byte(object.Key))
		} else {
			statements[i] = do(putObject, object.Kind, []byte(object.Key), object.Value)
		}
	}
	return statements
}

func (t *Term) transact(statements []statement) error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	began, commits := time.Now(), t.commits.Load()+int64(min(len(statements), 1))
	err := t.writer.transact(t.ctx, append([]statement{do(fence, t.epoch, commits, began.UnixMilli())}, statements...))
	if err == nil {
		t.commits.Store(commits)
		t.confirmed.Store(&began)
	} else if errors.Is(err, ErrLost) {
		t.end(err)
	}
	return err
}
