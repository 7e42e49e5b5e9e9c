package allocate

import (
	"sync"
	"time"

	"github.com/zero/zero/control/engine"
)

// Broker hands committed answers to the goroutines that wait for them. Its zero value is ready.
type Broker struct {
	mutex   sync.Mutex
	lastID  int64
	waiting map[int64]chan Answer
}

// Open gives the ID for a new request, and the channel of its answer. Close must follow.
func (b *Broker) Open() (id int64, answer <-chan Answer) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.waiting == nil {
		b.waiting = map[int64]chan Answer{}
	}
	b.lastID++
	b.waiting[b.lastID] = make(chan Answer, 1)
	return b.lastID, b.waiting[b.lastID]
}

// Close forgets a request.
func (b *Broker) Close(id int64) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	delete(b.waiting, id)
}

// Observe is the broker's engine.Observer.
func (b *Broker) Observe(commit engine.Commit) (never time.Time) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, answer := range Answers.Items(commit.Changes) {
		if waiting := b.waiting[answer.RequestID]; waiting != nil {
			waiting <- answer
			delete(b.waiting, answer.RequestID)
		}
	}
	return never
}
