package logs

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

// staleCursors is how many cursors of removed pods a follower is left with before it is sent all that still count.
const staleCursors = 256

// Merger reads the logs of a workload's pods in time order, and can go on when more is written or more pods come.
type Merger struct {
	query api.LogQuery
	send  func(*api.LogChunk) error
	// cursors are the caller's, as of what has been sent. Pods that the query passes over are at their end.
	cursors map[string]string
	// unfinished has the logs that have not been read to their end, by pod.
	unfinished map[string]*podLog
	// previous is the one run to read, if the query asks for that.
	previous *podLog
}

// podLog is the log of the chosen container of a pod.
type podLog struct {
	pod *Pod
	dir string
	// Records before since, or after until if that is set, are left out.
	since, until time.Time
	// reader is nil until the merge has come to the pod's time.
	reader *Reader
	// next has been read and not sent.
	next *api.LogChunk
	// begun means that the caller has had all that lies between since and the reader's place.
	begun bool
}

// NewMerger sends the start of the answer to a query. The pods are all that the node has of the workload, oldest first.
func NewMerger(query api.LogQuery, pods []*Pod, send func(*api.LogChunk) error) (*Merger, error) {
	m := &Merger{query: query, send: send, cursors: map[string]string{}, unfinished: map[string]*podLog{}}
	maps.Copy(m.cursors, query.Cursors)
	for _, cursor := range m.cursors {
		if _, err := parseCursor(cursor); err != nil && cursor != api.LogEnd {
			return nil, err
		}
	}
	var start api.LogStart
	var logs []*podLog
	for _, p := range pods {
		log, lastRun, ok := m.choose(p)
		if !ok {
			continue
		}
		logs = append(logs, log)
		if !p.evicted() {
			start.Logs++
		}
		if query.Previous && lastRun.Until.After(start.RunEndedAt) {
			start.RunEndedAt, m.previous = lastRun.Until, log
			if !p.Ended { // a later run may follow
				log.until = lastRun.Until
			}
			if lastRun.From.After(log.since) {
				log.since = lastRun.From
			}
		}
	}
	if query.Previous {
		logs = slices.DeleteFunc(logs, func(log *podLog) bool { return log != m.previous })
	}
	if query.Tail != nil {
		if err := m.startAtTail(logs, *query.Tail); err != nil {
			return nil, err
		}
	}
	start.Cursors = m.cursors
	return m, send(&api.LogChunk{Start: &start})
}

// choose finds the log that the query wants of a pod, and the last run of its container that has ended.
func (m *Merger) choose(p *Pod) (log *podLog, lastRun Run, ok bool) {
	if m.query.Unit != "" && m.query.Unit != p.Unit && !slices.Contains(p.EvictedUnits, m.query.Unit) {
		return nil, lastRun, false
	}
	name := cmp.Or(m.query.Container, p.Main)
	index := slices.IndexFunc(p.Containers, func(c Container) bool { return c.Name == name })
	if index < 0 {
		return &podLog{pod: p, until: p.WithdrawnAt}, lastRun, p.evicted()
	}
	log, lastRun = &podLog{pod: p, dir: p.containerDir(name), since: m.query.Since}, p.Containers[index].LastRun
	if m.query.Previous && p.Ended && lastRun.Until.IsZero() {
		lastRun.Until = lastModified(log.dir)
	}
	return log, lastRun, true
}

// lastModified is zero for a log that has no segment.
func lastModified(dir string) (last time.Time) {
	if existing := listSegments(dir); len(existing) > 0 {
		if info, err := os.Stat(existing[len(existing)-1].path(dir)); err == nil {
			last = info.ModTime()
		}
	}
	return last
}

// lastWrite is a time after which the log has no record, if there is one.
func (l *podLog) lastWrite() time.Time { return loop.Earliest(l.until, l.pod.WithdrawnAt) }

func (m *Merger) startAtTail(logs []*podLog, lines int) error {
	scanners := make([]*backwardScanner, len(logs))
	for i, log := range logs {
		scanners[i] = &backwardScanner{dir: log.dir, until: log.lastWrite()}
	}
	if err := takeLastLines(scanners, lines); err != nil {
		return err
	}
	for i, log := range logs {
		if !scanners[i].opened {
			m.cursors[log.pod.ID] = api.LogEnd
		} else if scanners[i].start != (position{}) {
			m.cursors[log.pod.ID] = scanners[i].start.cursor()
		}
	}
	return nil
}

// CatchUp sends what had been written when it was called, and reports whether that was anything. The pods are as for NewMerger.
func (m *Merger) CatchUp(pods []*Pod) (sent bool, _ error) {
	began := time.Now()
	var earliest queue[*podLog]
	for _, p := range slices.Backward(pods) {
		if log := m.track(p); log != nil {
			earliest.push(timeKey(p.FirstAt), log)
		}
	}
	if err := m.dropRemoved(pods); err != nil {
		return false, err
	}
	// Each log is queued under its first time. Once it has read a chunk, it is queued under that chunk's, and then sends it.
	queued := map[*podLog]bool{}
	for log, ok := earliest.pop(); ok; log, ok = earliest.pop() {
		if queued[log] {
			if err := m.sendChunk(log.next); err != nil {
				return sent, err
			}
			log.next, sent = nil, true
		}
		if err := m.advance(log); err != nil {
			return sent, err
		}
		// A later chunk waits for the next call, since other logs may have been passed before they got an earlier one.
		// One from the future does not: the clock has been set back.
		if log.next != nil && (!log.next.Time.After(began) || log.next.Time.After(time.Now())) {
			queued[log] = true
			earliest.push(timeKey(log.next.Time), log)
		}
	}
	return sent, nil
}

// track gives a pod's log, unless there is nothing to read of it.
func (m *Merger) track(p *Pod) *podLog {
	if m.cursors[p.ID] == api.LogEnd {
		return nil
	}
	if log := m.unfinished[p.ID]; log != nil {
		log.pod = p
		return log
	}
	log, _, ok := m.choose(p)
	if m.query.Previous {
		log, ok = m.previous, m.previous != nil && m.previous.pod.ID == p.ID
	}
	if !ok || !log.lastWrite().IsZero() && log.lastWrite().Before(m.query.Since) {
		m.cursors[p.ID] = api.LogEnd
		return nil
	}
	m.unfinished[p.ID] = log
	return log
}

// dropRemoved says which pods have gone before they were read to their end, and keeps the caller's cursors from growing for ever.
func (m *Merger) dropRemoved(pods []*Pod) error {
	present := make(map[string]bool, len(pods))
	for _, p := range pods {
		present[p.ID] = true
	}
	var stale []string
	for id, cursor := range m.cursors {
		if present[id] {
			continue
		}
		stale = append(stale, id)
		if cursor != api.LogEnd {
			if err := m.sendChunk(&api.LogChunk{Pod: id, Missing: &api.LogGap{Reason: api.GapRemoved}, Cursor: api.LogEnd}); err != nil {
				return err
			}
		}
	}
	for id, log := range m.unfinished {
		if !present[id] {
			m.finish(log)
		}
	}
	if len(stale) < staleCursors {
		return nil
	}
	for _, id := range stale {
		delete(m.cursors, id)
	}
	return m.send(&api.LogChunk{Start: &api.LogStart{Cursors: m.cursors}})
}

func (m *Merger) sendChunk(chunk *api.LogChunk) error {
	m.cursors[chunk.Pod] = chunk.Cursor
	return m.send(chunk)
}

// advance reads a log's next chunk, unless it has one or there is none for now. The last of an ended log has the cursor api.LogEnd.
func (m *Merger) advance(log *podLog) error {
	if log.next != nil || m.unfinished[log.pod.ID] == nil {
		return nil
	}
	end := &api.LogChunk{Unit: log.pod.Unit, Pod: log.pod.ID, Cursor: api.LogEnd}
	if log.reader == nil {
		if !log.pod.WithdrawnAt.IsZero() && len(listSegments(log.dir)) == 0 {
			end.Time, end.Missing, log.next = log.pod.FirstAt, &api.LogGap{Reason: api.GapEvicted}, end
			m.finish(log)
			return nil
		}
		if err := log.open(m.cursors[log.pod.ID]); err != nil {
			return err
		}
	}
	chunk, err := log.read()
	switch {
	case err == nil:
		log.next = &chunk
	case !errors.Is(err, io.EOF):
		return err
	case log.pod.Ended || m.query.Previous:
		if log.pod.Ended && wasInterrupted(log.dir) {
			end.Time, end.Missing = log.reader.time, &api.LogGap{Reason: api.GapInterrupted}
		}
		log.next = end
		m.finish(log)
	}
	return nil
}

func (m *Merger) finish(log *podLog) {
	if log.reader != nil {
		log.reader.Close()
	}
	delete(m.unfinished, log.pod.ID)
}

// Close releases the open logs.
func (m *Merger) Close() {
	for _, log := range m.unfinished {
		m.finish(log)
	}
}

// open starts at the later of a cursor, which NewMerger has checked, and the place that the index gives for since.
func (l *podLog) open(cursor string) (err error) {
	at := positionBefore(l.dir, l.since)
	l.begun = l.since.IsZero()
	if given, _ := parseCursor(cursor); cursor != "" && cmp.Or(cmp.Compare(given.segment, at.segment), given.records-at.records) >= 0 {
		at, l.begun = given, true
	}
	l.reader, err = openAt(l.dir, at)
	return err
}

// read gives the next chunk within the log's times.
func (l *podLog) read() (api.LogChunk, error) {
	for {
		chunk, err := l.reader.Next()
		switch {
		case err != nil:
			return chunk, err
		case !l.until.IsZero() && chunk.Time.After(l.until):
			if chunk.Missing == nil {
				return chunk, io.EOF
			}
			chunk = api.LogChunk{Time: l.until, Missing: chunk.Missing} // the run's last lines may be among them
		case chunk.Output() != "" && chunk.Time.Before(l.since):
			continue
		}
		if chunk.Missing != nil && !l.begun {
			chunk.Missing.Lines = 0 // not all of them need be since that time
		}
		if chunk.Missing != nil && chunk.Missing.Reason == api.GapRotated && l.pod.Trimmed {
			chunk.Missing.Reason = api.GapEvicted
		}
		l.begun = true
		chunk.Unit, chunk.Pod, chunk.Cursor = l.pod.Unit, l.pod.ID, l.reader.at.cursor()
		return chunk, nil
	}
}
