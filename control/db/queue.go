package db

import (
	"slices"
)

// Queue carries what a transaction gives out without keeping it, such as answers. A rollback takes its items back.
type Queue[T any] struct{ id int }

type queueLog[T any] struct {
	items []T
	at    []Savepoint
}

// NewQueue defines a queue, as NewTable does a table.
func NewQueue[T any]() Queue[T] {
	definitions = append(definitions, func() (changeLog, any) { return &queueLog[T]{}, nil })
	return Queue[T]{len(definitions) - 1}
}

func (l *queueLog[T]) before(savepoint Savepoint) int {
	count, _ := slices.BinarySearch(l.at, savepoint+1)
	return count
}

func (l *queueLog[T]) undo(to Savepoint) {
	kept := l.before(to)
	l.items, l.at = l.items[:kept], l.at[:kept]
}

func (l *queueLog[T]) copyTree() any { return nil }

func (l *queueLog[T]) reset() { l.items, l.at = emptied(l.items), emptied(l.at) }

// Add appends an item.
func (q Queue[T]) Add(w Writer, item T) {
	tx := w.writer()
	log := tx.logs[q.id].(*queueLog[T])
	tx.writes++
	log.items, log.at = append(log.items, item), append(log.at, tx.writes)
}

// Items lists those among some changes, oldest first.
func (q Queue[T]) Items(c Changes) []T {
	log := c.tx.logs[q.id].(*queueLog[T])
	return log.items[log.before(c.since):]
}
