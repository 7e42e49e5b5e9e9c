package state

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/unit"
)

// How much of each workload's log is kept, unless the operator says otherwise.
const (
	KeepEvents    = 100_000
	KeepEventsFor = 7 * 24 * time.Hour
)

// maxChunkEvents keeps a chunk quick to read.
const maxChunkEvents = 128

var (
	logs = storedTable(kindLog, func(_ string, g *Log) []object { return []object{{key: g.path(), record: g.Log}} })
	// Logs are by their workload's key.
	Logs = logs.Rows
	// receipts are those of ended allocations and of joins, by Key. Each is kept as long as its event.
	receipts = db.NewTable[*record.Receipt]()
	// emitted holds a transaction's events until Seal puts them into chunks.
	emitted = db.NewQueue[emittedEvent]()
)

// Log is a workload's events. They themselves stay in the store, in chunks: those of one commit share a row.
type Log struct {
	*record.Log
	// Last is the sequence of the newest event.
	Last int
	// Failures holds, by URL, why a webhook's last delivery failed.
	Failures map[string]DeliveryFailure

	// chunks only grows at its end and shrinks at its start, so snapshots can share its array.
	chunks []chunk
}

// DeliveryFailure is a webhook's.
type DeliveryFailure struct {
	Reason string
	At     time.Time
}

// chunk stands for a stored row of events. Its key holds all of this but the receipts.
type chunk struct {
	first, last int
	at          int64
	receipts    []*record.Receipt
}

type emittedEvent struct {
	unit.Event
	receipt *record.Receipt
}

func (g *Log) path() string { return kindWorkload + "/" + Key(g.Namespace, g.Workload) }

func (g *Log) key(c chunk) string {
	return fmt.Sprintf("%s/%019d-%d-%d", g.path(), c.first, c.last, c.at)
}

func (g *Log) hooks() []record.Hook {
	if g == nil {
		return nil
	}
	return g.Hooks
}

// Log finds a workload's log. One that has no row yet is empty.
func (v View) Log(namespace, name string) *Log {
	if g := Logs.Get(v, Key(namespace, name)); g != nil {
		return g
	}
	floor := v.Cluster().Restore.SequenceFloor
	return &Log{Log: &record.Log{Namespace: namespace, Workload: name, Dropped: floor}, Last: floor}
}

// dropReceipt leaves a later receipt with the same Key, which a request gets when its first join is cancelled.
func (tx *Tx) dropReceipt(receipt *record.Receipt) {
	if receipts.Get(tx, receipt.Key) == receipt {
		receipts.Delete(tx, receipt.Key)
	}
}

// Receipt finds that of an ended allocation or of a join by its Key. It is nil if there is none.
func (v View) Receipt(key string) *record.Receipt { return receipts.Get(v, key) }

func (tx *Tx) putLog(g *Log) { logs.Put(tx, Key(g.Namespace, g.Workload), g) }

// UpdateLog changes a log's record. Its Hooks are a copy.
func (tx *Tx) UpdateLog(namespace, name string, change func(*record.Log)) {
	g := *tx.Log(namespace, name)
	g.Log = new(*g.Log)
	g.Hooks = slices.Clone(g.Hooks)
	change(g.Log)
	tx.putLog(&g)
}

// SetDeliveryFailure notes how a webhook's last delivery went. The failure is zero for a success.
func (tx *Tx) SetDeliveryFailure(namespace, name, url string, failure DeliveryFailure) {
	g := *tx.Log(namespace, name)
	failures := map[string]DeliveryFailure{}
	for _, hook := range g.Hooks {
		failures[hook.URL] = g.Failures[hook.URL]
	}
	failures[url], g.Failures = failure, failures
	tx.putLog(&g)
}

// Emit adds an event of a unit to its workload's log, in the same commit as the change that it tells of.
func (tx *Tx) Emit(u *Unit, eventType unit.EventType, data unit.EventData, at time.Time) {
	tx.EmitWithReceipt(u, eventType, data, at, nil)
}

// EmitWithReceipt is Emit, and keeps a receipt, unless that is nil, for as long as the event.
func (tx *Tx) EmitWithReceipt(u *Unit, eventType unit.EventType, data unit.EventData, at time.Time, receipt *record.Receipt) {
	w := u.Workload
	g := *tx.Log(w.Namespace, w.Name)
	g.Last++
	logs.Put(tx, w.Key, &g)
	event := unit.Event{
		ID: w.ID + "-" + strconv.Itoa(g.Last), Sequence: g.Last, Type: eventType, Time: at.UTC(),
		Namespace: w.Namespace, Workload: w.Name, UnitID: u.ID, UnitKey: u.Key, Data: data,
	}
	if u.Pod != nil {
		event.Pod = u.Pod.ID
	}
	if receipt != nil {
		receipts.Put(tx, receipt.Key, receipt)
	}
	emitted.Add(tx, emittedEvent{event, receipt})
}

// closeChunks stores a transaction's events. Trimming waits for a little excess, so that most commits have none to do.
func (tx *Tx) closeChunks(changes db.Changes, keep int) {
	byLog := map[string][]emittedEvent{}
	for _, event := range emitted.Items(changes) {
		key := Key(event.Namespace, event.Workload)
		if event.Sequence > Logs.Get(tx, key).Dropped {
			byLog[key] = append(byLog[key], event)
		} else if event.receipt != nil {
			tx.dropReceipt(event.receipt)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byLog)) {
		g := *Logs.Get(tx, key)
		for events := range slices.Chunk(byLog[key], maxChunkEvents) {
			g.chunks = append(g.chunks, tx.storeChunk(&g, events))
		}
		tx.putLog(&g)
		if g.Last-g.Dropped > keep+min(keep/10, 256) {
			tx.trim(&g, func(c chunk) bool { return g.Last-c.last >= keep })
		}
	}
}

func (tx *Tx) storeChunk(g *Log, emitted []emittedEvent) chunk {
	c := chunk{first: emitted[0].Sequence, last: emitted[len(emitted)-1].Sequence, at: tx.Now.Unix()}
	events := make([]unit.Event, len(emitted))
	for i, event := range emitted {
		events[i] = event.Event
		if event.receipt != nil {
			c.receipts = append(c.receipts, event.receipt)
		}
	}
	history.Add(tx, object{kindEvents, g.key(c), &events})
	if len(c.receipts) > 0 {
		history.Add(tx, object{kindReceipts, g.key(c), &c.receipts})
	}
	return c
}

// trim drops a log's oldest chunks for as long as they are old.
func (tx *Tx) trim(g *Log, old func(chunk) bool) {
	trimmed := *g
	trimmed.Log = new(*g.Log)
	for ; len(trimmed.chunks) > 0 && old(trimmed.chunks[0]); trimmed.chunks = trimmed.chunks[1:] {
		c := trimmed.chunks[0]
		history.Add(tx, object{kind: kindEvents, key: g.key(c)})
		if len(c.receipts) > 0 {
			history.Add(tx, object{kind: kindReceipts, key: g.key(c)})
		}
		for _, receipt := range c.receipts {
			tx.dropReceipt(receipt)
		}
		trimmed.Dropped = c.last
	}
	if len(trimmed.chunks) == 0 {
		trimmed.chunks = nil // so that its array can be freed
	}
	if trimmed.Dropped != g.Dropped {
		tx.putLog(&trimmed)
	}
}

// OldestEventAt is when the oldest event that is kept was stored, or zero.
func (g *Log) OldestEventAt() time.Time {
	if len(g.chunks) == 0 {
		return time.Time{}
	}
	return time.Unix(g.chunks[0].at, 0)
}

// DropEventsBefore drops those of a log that were stored before a time.
func (tx *Tx) DropEventsBefore(g *Log, before time.Time) {
	tx.trim(g, func(c chunk) bool { return time.Unix(c.at, 0).Before(before) })
}

// DropEvents drops all of a log's events. Its next has the sequence after one that is not below Last.
func (tx *Tx) DropEvents(g *Log, last int) {
	tx.trim(g, func(chunk) bool { return true })
	emptied := *tx.Log(g.Namespace, g.Workload)
	emptied.Log = new(*emptied.Log)
	emptied.Dropped, emptied.Last = last, last
	tx.putLog(&emptied)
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
