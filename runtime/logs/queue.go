package logs

import (
	"slices"
	"sort"
	"time"
)

// queue gives its values in the order of their keys. A push is quick if its value is among the next to be popped.
type queue[T any] struct {
	entries []queueEntry[T] // the next one last
}

type queueEntry[T any] struct {
	key   int64
	value T
}

// push puts a value after those that have the same key.
func (q *queue[T]) push(key int64, value T) {
	at := sort.Search(len(q.entries), func(i int) bool { return q.entries[i].key <= key })
	q.entries = slices.Insert(q.entries, at, queueEntry[T]{key, value})
}

func (q *queue[T]) pop() (value T, ok bool) {
	last := len(q.entries) - 1
	if last < 0 {
		return value, false
	}
	value, q.entries = q.entries[last].value, q.entries[:last]
	return value, true
}

// timeKey orders times, with the zero one first.
func timeKey(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}
