// Package db has in-memory tables with transactions and snapshots. It knows nothing of what they hold.
//
// One goroutine writes, through a Tx. Rows are immutable: a write puts a new one in place of the old and logs both, so
// the log serves to undo the write and to tell others of it. A Snapshot shares the Tx's trees, which are copied on write.
package db

// Snapshot is the tables at one instant. Any number of goroutines may read a published one.
type Snapshot struct {
	trees []any // each table's *btree.Map, whose type only its Table knows
}

// Reader is a Snapshot, or what embeds one.
type Reader interface{ snapshot() *Snapshot }

func (s *Snapshot) snapshot() *Snapshot { return s }

// Tx is the tables as they are being changed.
type Tx struct {
	current Snapshot
	logs    []changeLog
	writes  Savepoint
}

// Writer is a Tx, or what embeds one.
type Writer interface{ writer() *Tx }

func (tx *Tx) writer() *Tx { return tx }

// Savepoint counts the writes before it. It never goes back, even in a rollback.
type Savepoint int64

// changeLog is what a Tx has of one table or queue.
type changeLog interface {
	undo(to Savepoint)
	// copyTree gives one that no later write changes.
	copyTree() any
	reset()
}

// definitions makes the log and the tree of each table and queue. It grows only while packages are initialized.
var definitions []func() (changeLog, any)

// NewTx makes empty tables.
func NewTx() *Tx {
	tx := &Tx{}
	for _, define := range definitions {
		log, tree := define()
		tx.logs, tx.current.trees = append(tx.logs, log), append(tx.current.trees, tree)
	}
	return tx
}

// Current shows the tables with every write so far, and those to come. Only the writer may read it.
func (tx *Tx) Current() *Snapshot { return &tx.current }

// Savepoint marks the present.
func (tx *Tx) Savepoint() Savepoint { return tx.writes }

// Rollback undoes the writes since a savepoint that is not older than the last Publish.
func (tx *Tx) Rollback(to Savepoint) {
	for _, log := range tx.logs {
		log.undo(to)
	}
}

// Changes are the writes since a savepoint. They can be read until the next Publish.
type Changes struct {
	tx    *Tx
	since Savepoint
}

// Since gives the writes after a savepoint.
func (tx *Tx) Since(savepoint Savepoint) Changes { return Changes{tx, savepoint} }

// Publish gives a snapshot of the tables, after which their writes can no longer be undone.
// Observe sees the snapshot while the changes that led to it can still be read.
func (tx *Tx) Publish(observe func(*Snapshot)) {
	published := &Snapshot{trees: make([]any, len(tx.logs))}
	for i, log := range tx.logs {
		published.trees[i] = log.copyTree()
	}
	observe(published)
	for _, log := range tx.logs {
		log.reset()
	}
}

// maxKeptEntries keeps one large transaction from holding its log's memory for good.
const maxKeptEntries = 4096

func emptied[T any](entries []T) []T {
	if cap(entries) > maxKeptEntries {
		return nil
	}
	clear(entries)
	return entries[:0]
}
