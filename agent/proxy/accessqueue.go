package proxy

import (
	"sync"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/network/ingress"
)

const (
	// One workload's lines take only part of a queue, so a flood at its host name leaves room for the others'.
	maxQueuedBytes         = 16 << 20
	maxQueuedWorkloadBytes = 2 << 20
	// accessBytes is about what a line takes besides its text.
	accessBytes = 128
	// maxDropped bounds the count of one gap.
	maxDropped = 1 << 30
)

// AccessBatch is a part of one workload's access log.
type AccessBatch struct {
	WorkloadID string           `json:"workload_id"`
	Lines      []ingress.Access `json:"lines"`
	// Dropped counts the lines that found no room.
	Dropped uint64 `json:"dropped,omitzero"`

	// interrupted means that a proxy has died, with any lines that it still had.
	interrupted bool
	bytes       int
}

// accessQueue holds lines on their way from a request to the disk. Whoever adds to it never waits for whoever takes.
type accessQueue struct {
	added chan struct{}

	mu      sync.Mutex
	batches map[string]*AccessBatch
	bytes   int
}

func newAccessQueue() *accessQueue { return &accessQueue{added: make(chan struct{}, 1)} }

func (q *accessQueue) addLine(workloadID string, line ingress.Access) {
	q.add(AccessBatch{WorkloadID: workloadID, Lines: []ingress.Access{line}})
}

func (q *accessQueue) add(more AccessBatch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.batches == nil {
		q.batches = map[string]*AccessBatch{}
	}
	batch := q.batches[more.WorkloadID]
	if batch == nil {
		batch = &AccessBatch{WorkloadID: more.WorkloadID}
		q.batches[more.WorkloadID] = batch
	}
	dropped := min(more.Dropped, maxDropped)
	for _, line := range more.Lines {
		if batch.bytes >= maxQueuedWorkloadBytes || q.bytes >= maxQueuedBytes {
			dropped++
			continue
		}
		line = line.Bounded()
		size := accessBytes + len(line.Method) + len(line.Host) + len(line.Path)
		batch.Lines, batch.bytes, q.bytes = append(batch.Lines, line), batch.bytes+size, q.bytes+size
	}
	batch.Dropped, batch.interrupted = min(batch.Dropped+dropped, maxDropped), batch.interrupted || more.interrupted
	loop.Wake(q.added)
}

// take empties the queue.
func (q *accessQueue) take() (batches map[string]*AccessBatch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	batches, q.batches, q.bytes = q.batches, nil, 0
	return batches
}
