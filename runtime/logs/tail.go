package logs

import (
	"math"
	"time"
)

// backwardScanner goes through a log's lines from the last to the first, one index interval at a time.
type backwardScanner struct {
	dir string
	// until, if set, is a time after which no line counts.
	until time.Time
	// start is the result: where the lines that were taken begin. It is set only if opened is.
	start  position
	opened bool

	segments []segment    // those before the one being scanned
	index    []indexEntry // the intervals of that one that are yet to be scanned
	limit    int64        // where the last of those ends
	lines    []lineEnd    // those of the interval last scanned that have not been taken
}

type lineEnd struct {
	key     int64
	records int // in the segment, with this line
}

// takeLastLines moves the logs' starts back until they have a number of lines after them in all, taking the latest first.
// A log is not opened unless it may have one of those lines.
func takeLastLines(logs []*backwardScanner, count int) error {
	var latest queue[*backwardScanner]
	for _, log := range logs {
		if log.until.IsZero() {
			latest.push(math.MinInt64, log)
		} else {
			latest.push(-timeKey(log.until), log)
		}
	}
	for {
		log, ok := latest.pop()
		switch {
		case !ok || count == 0 && (log.opened || !log.until.IsZero()):
			return nil
		case log.opened:
			log.lines = log.lines[:len(log.lines)-1]
			count--
		default:
			log.opened, log.segments = true, listSegments(log.dir)
		}
		if err := log.findLine(); err != nil {
			return err
		}
		if len(log.lines) > 0 {
			latest.push(-log.lines[len(log.lines)-1].key, log)
		} else if count > 0 {
			log.start = position{} // more was wanted than it has, so the reader is to say what it has lost
		}
	}
}

// findLine sets start to the end of the last line that has not been taken, or to the start of the oldest segment if there is none.
func (b *backwardScanner) findLine() error {
	for len(b.lines) == 0 {
		if len(b.index) == 0 {
			if len(b.segments) == 0 {
				b.start.records = 0
				return nil
			}
			last := len(b.segments) - 1
			b.start.segment, b.segments = b.segments[last], b.segments[:last]
			b.index = b.start.segment.readIndex(b.dir)
			b.limit = b.start.segment.size(b.dir)
		}
		if err := b.scanInterval(); err != nil {
			return err
		}
	}
	b.start.records = b.lines[len(b.lines)-1].records
	return nil
}

func (b *backwardScanner) scanInterval() error {
	from, to := b.index[len(b.index)-1], b.limit
	b.index, b.limit, b.start.records = b.index[:len(b.index)-1], from.offset, from.records
	records := from.records
	return b.start.segment.scan(b.dir, from.offset, to, func(record []byte) {
		records++
		if h, ok := parseHeader(record); ok && !h.partial && (b.until.IsZero() || !h.time.After(b.until)) {
			b.lines = append(b.lines, lineEnd{timeKey(h.time), records})
		}
	})
}
