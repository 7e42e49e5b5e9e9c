package state

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// How much of each workload's log is kept, unless the operator says otherwise.
const (
	KeepEvents    = 100_000
	KeepEventsFor = 7 * 24 * time.Hour
)

// maxChunkEvents keeps a chunk quick to read.
const maxChunkEvents = 128

// HooksKey is what to watch for the coming and going of webhooks.
const HooksKey = "webhooks"

// Log is the events of the workloads that have had one name. The events themselves stay in the
// store, in chunks: those of one commit share a row. The log outlives its workload, so that
// readers and webhooks reach its end, and so that no sequence is used twice.
type Log struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	// Dropped is the sequence of the last event that is no longer kept.
	Dropped int     `json:"dropped,omitzero"`
	Hooks   []*Hook `json:"hooks,omitempty"`

	// Last is the sequence of the newest event.
	Last int `json:"-"`
	// Receipts are those of ended allocations, by Key. Each is kept as long as the event of its end.
	Receipts map[string]*Receipt `json:"-"`

	chunks []chunk
	open   *openChunk
}

// Hook is how far a webhook has come.
type Hook struct {
	spec.Webhook
	Delivered int `json:"delivered"`

	Failure  string    `json:"-"`
	FailedAt time.Time `json:"-"`
}

// chunk stands for a stored row of events. Its key holds all of this but the receipts.
type chunk struct {
	first, last int
	at          int64
	receipts    []*Receipt
}

// openChunk is the one that this commit adds to.
type openChunk struct {
	chunk
	events []unit.Event
}

// Path is the workload's.
func (g *Log) Path() string { return WorkloadPath(g.Namespace, g.Workload) }

func (g *Log) key(c chunk) string {
	return fmt.Sprintf("%s/%019d-%d-%d", g.Path(), c.first, c.last, c.at)
}

// Log finds a workload's log. One that has no record yet is empty, and must not be changed.
func (s *State) Log(namespace, name string) *Log {
	floor := s.Cluster.Restore.SequenceFloor
	return cmp.Or(s.Logs[WorkloadPath(namespace, name)], &Log{Namespace: namespace, Workload: name, Dropped: floor, Last: floor})
}

func (s *State) openLog(w *Workload) *Log {
	if w.log == nil {
		w.log = s.Log(w.Namespace, w.Name)
		s.Logs[w.Path()] = w.log
	}
	return w.log
}

// SaveLog stores a log's changed fields.
func (s *State) SaveLog(g *Log) {
	s.put(kindLog, g.Path(), g)
	if n := s.Namespaces[g.Namespace]; n != nil && n.Workloads[g.Workload] != nil {
		s.Changed(n.Workloads[g.Workload])
	}
}

// Emit adds an event of a unit to its workload's log, in the same commit as the change that it tells of.
func (s *State) Emit(u *Unit, eventType unit.EventType, data unit.EventData, at time.Time) {
	w := u.Workload
	g := s.openLog(w)
	if g.open != nil && len(g.open.events) == maxChunkEvents {
		s.closeChunk(g)
	}
	g.Last++
	if g.open == nil {
		g.open = &openChunk{chunk: chunk{first: g.Last, at: s.Now.Unix()}}
		s.openLogs[g] = true
	}
	event := unit.Event{
		ID: w.ID + "-" + strconv.Itoa(g.Last), Sequence: g.Last, Type: eventType, Time: at.UTC(),
		Namespace: w.Namespace, Workload: w.Name, UnitID: u.ID, UnitKey: u.Key, Data: data,
	}
	if u.Pod != nil {
		event.Pod = u.Pod.ID
	}
	g.open.last, g.open.events = g.Last, append(g.open.events, event)
	s.Changed(w)
}

// Remember keeps a receipt with the event that has just been emitted.
func (s *State) Remember(w *Workload, receipt Receipt) {
	g := s.openLog(w)
	g.open.receipts = append(g.open.receipts, &receipt)
	g.index(&receipt)
}

func (g *Log) index(receipts ...*Receipt) {
	if g.Receipts == nil {
		g.Receipts = map[string]*Receipt{}
	}
	for _, receipt := range receipts {
		g.Receipts[receipt.Key] = receipt
	}
}

func (s *State) closeChunk(g *Log) {
	s.put(kindEvents, g.key(g.open.chunk), g.open.events)
	if len(g.open.receipts) > 0 {
		s.put(kindReceipts, g.key(g.open.chunk), g.open.receipts)
	}
	g.chunks, g.open = append(g.chunks, g.open.chunk), nil
}

// closeChunks ends a commit's chunks. Trimming waits for a little excess, so that most commits have none to do.
func (s *State) closeChunks() {
	for g := range s.openLogs {
		s.closeChunk(g)
		if g.Last-g.Dropped > s.KeepEvents+min(s.KeepEvents/10, 256) {
			s.trim(g, func(c chunk) bool { return g.Last-c.last >= s.KeepEvents })
		}
	}
	clear(s.openLogs)
}

func (s *State) trim(g *Log, old func(chunk) bool) {
	for len(g.chunks) > 0 && old(g.chunks[0]) {
		c := g.chunks[0]
		s.remove(kindEvents, g.key(c))
		if len(c.receipts) > 0 {
			s.remove(kindReceipts, g.key(c))
		}
		for _, receipt := range c.receipts {
			delete(g.Receipts, receipt.Key)
		}
		g.chunks[0] = chunk{}
		g.chunks, g.Dropped = g.chunks[1:], c.last
		s.put(kindLog, g.Path(), g)
	}
}

// SweepLogs drops the events that have been kept for long enough.
func (s *State) SweepLogs(now time.Time) {
	for _, g := range s.Logs {
		s.trim(g, func(c chunk) bool { return now.Sub(time.Unix(c.at, 0)) > KeepEventsFor })
	}
}

// dropLogs keeps only the sequences of a namespace's logs.
func (s *State) dropLogs(n *Namespace) {
	for _, g := range s.Logs {
		if g.Namespace != n.Name {
			continue
		}
		if g.open != nil {
			s.closeChunk(g)
			delete(s.openLogs, g)
		}
		s.trim(g, func(chunk) bool { return true })
		s.SetHooks(g, nil)
	}
}

// ApplyHooks makes a workload's webhooks those of its settings. A new one starts with the next event.
func (s *State) ApplyHooks(w *Workload) {
	if len(w.Settings.Webhooks)+len(s.Log(w.Namespace, w.Name).Hooks) == 0 {
		return
	}
	g := s.openLog(w)
	var hooks []*Hook
	for _, webhook := range w.Settings.Webhooks {
		hook := &Hook{Webhook: webhook, Delivered: g.Last}
		if i := slices.IndexFunc(g.Hooks, func(h *Hook) bool { return h.URL == webhook.URL }); i >= 0 {
			hook = g.Hooks[i]
			hook.Webhook = webhook
		}
		hooks = append(hooks, hook)
	}
	s.SetHooks(g, hooks)
}

// SetHooks replaces a log's webhooks.
func (s *State) SetHooks(g *Log, hooks []*Hook) {
	if len(hooks)+len(g.Hooks) > 0 {
		g.Hooks = hooks
		s.SaveLog(g)
		s.changes.Keys = append(s.changes.Keys, HooksKey)
	}
}

// Chunks names the stored rows that hold the events after a sequence, as many as hold a limit of them.
func (g *Log) Chunks(after, limit int) (keys []string) {
	for _, c := range g.chunks[sort.Search(len(g.chunks), func(i int) bool { return g.chunks[i].last > after }):] {
		if c.first > after+limit {
			break
		}
		keys = append(keys, g.key(c))
	}
	return keys
}

// ReadChunks gives the events of the rows that Chunks has named, in order.
func ReadChunks(from Source, keys []string) ([]unit.Event, error) {
	chunks, found := make([][]unit.Event, len(keys)), 0
	err := from.Pick(kindEvents, keys, decoding(kindEvents, func(key string, events *[]unit.Event) error {
		at, _ := slices.BinarySearch(keys, key)
		chunks[at], found = *events, found+1
		return nil
	}))
	if err == nil && found < len(keys) {
		err = fmt.Errorf("the store lacks %d rows of %s from %s on", len(keys)-found, kindEvents, keys[0])
	}
	return slices.Concat(chunks...), err
}

func (s *State) loadLogs(from Source) error {
	receipts := map[string][]*Receipt{}
	return cmp.Or(
		each(from, kindLog, func(_ string, g *Log) { g.Last, s.Logs[g.Path()] = g.Dropped, g }),
		each(from, kindReceipts, func(key string, kept *[]*Receipt) { receipts[key] = *kept }),
		from.Keys(kindEvents, "", func(key string) error {
			parts, c := strings.Split(key, "/"), chunk{receipts: receipts[key]}
			if _, err := fmt.Sscanf(parts[len(parts)-1], "%d-%d-%d", &c.first, &c.last, &c.at); err != nil || len(parts) != 4 {
				return fmt.Errorf("%s %s: the key is not a chunk's", kindEvents, key)
			}
			g := s.Log(parts[1], parts[2])
			g.chunks, g.Last, s.Logs[g.Path()] = append(g.chunks, c), c.last, g
			g.index(c.receipts...)
			return nil
		}))
}
