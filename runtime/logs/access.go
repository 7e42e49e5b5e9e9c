package logs

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

const (
	// accessContainer stands in a part's path where a container's name would.
	accessContainer = "access"
	// A part becomes history at this size or age, or with so many gaps, each of which takes a segment.
	maxPartBytes = 4 << 20
	maxPartAge   = 23 * time.Hour
	maxPartGaps  = spareSegments / 2
)

// AccessLogs keeps workloads' access logs in parts, each of which is stored and read as the log of a pod with no unit.
// A workload has one small part open, and the rest are History's, which bounds their age and their share of the disk.
// Open is safe for concurrent use, and the other methods belong to one goroutine.
type AccessLogs struct {
	history *History
	warn    sync.Once

	mu   sync.Mutex
	open map[Owner]*accessPart
}

type accessPart struct {
	pod         *Pod
	log         *writer
	openedAt    time.Time
	bytes, gaps int
}

// AccessLine is one request. Its text has no newline.
type AccessLine struct {
	Time time.Time
	Text []byte
}

// AccessBatch is some lines, and what is missing after them: a known number, or an unknown one if Interrupted is set.
type AccessBatch struct {
	Lines       []AccessLine
	Dropped     int
	Interrupted bool
}

// NewAccessLogs makes logs that must not be written before the history is loaded.
func NewAccessLogs(history *History) *AccessLogs {
	return &AccessLogs{history: history, open: map[Owner]*accessPart{}}
}

// Open lists the part of a log that is being written, if there is one. A part is in the history before it stops being listed.
func (a *AccessLogs) Open(owner Owner) []*Pod {
	a.mu.Lock()
	defer a.mu.Unlock()
	if part := a.open[owner]; part != nil {
		return []*Pod{part.pod}
	}
	return nil
}

// Write goes on after a failure, as on a full disk. Readers are told of the loss.
func (a *AccessLogs) Write(namespace string, owner Owner, batch AccessBatch) {
	part := a.open[owner]
	if part == nil {
		part = a.openPart(namespace, owner)
	}
	now := time.Now()
	var records, stamped []byte
	for i, line := range batch.Lines {
		if line.Time.After(now) || now.Sub(line.Time) > api.KeepLogsFor { // it is a proxy's word
			line.Time = now
		}
		stamped = line.Time.UTC().AppendFormat(stamped[:0], timeLayout)
		records = appendRecord(records, stamped, Stdout, line.Text, false)
		if len(records) >= batchBytes || i == len(batch.Lines)-1 {
			a.warnOnce(part.log.write(records))
			part.log.noteTime(now)
			part.bytes, records = part.bytes+len(records), records[:0]
		}
	}
	if batch.Dropped > 0 {
		a.warnOnce(part.log.skip(batch.Dropped))
		part.gaps++
	}
	if batch.Interrupted {
		a.warnOnce(part.log.write(unknownLoss()))
	}
	if part.bytes >= maxPartBytes || part.gaps >= maxPartGaps {
		a.retire(part)
	}
}

func (a *AccessLogs) warnOnce(err error) {
	if err != nil {
		a.warn.Do(func() { slog.Warn("cannot write an access log", "error", err) })
	}
}

// openPart saves pod.json at once, so that the history finds the part if the agent is killed.
func (a *AccessLogs) openPart(namespace string, owner Owner) *accessPart {
	id := strings.ToLower(rand.Text()[:16])
	pod := &Pod{
		Format: migrations.Format(), Dir: filepath.Join(a.history.dir, namespace+"_"+owner.Workload+"__"+id), Owner: owner, ID: id,
		Main: accessContainer, Containers: []Container{{Name: accessContainer}},
	}
	part := &accessPart{pod: pod, openedAt: time.Now(),
		log: &writer{dir: pod.containerDir(accessContainer), capBytes: 2 * maxSegmentBytes, segmentBytes: maxSegmentBytes}}
	opening := part.log.open()
	a.warnOnce(errors.Join(opening, pod.save()))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open[owner] = part
	return part
}

func (a *AccessLogs) retire(part *accessPart) {
	part.log.close()
	a.history.Keep(*part.pod, loop.Latest(time.Now(), part.log.latest))
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.open, part.pod.Owner)
}

// RetireOld has the parts of quiet and of deleted workloads become history, so that they expire.
func (a *AccessLogs) RetireOld(now time.Time) {
	for _, part := range slices.Collect(maps.Values(a.open)) {
		if now.Sub(part.openedAt) >= maxPartAge {
			a.retire(part)
		}
	}
}

// Close has every open part become history.
func (a *AccessLogs) Close() { a.RetireOld(time.Now().Add(maxPartAge)) }
