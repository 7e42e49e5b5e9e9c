package logs

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/zero/zero/schemas/api"
)

// Reader reads a log across its segments, says where records are missing, and can go on when more is written.
type Reader struct {
	dir     string
	at      position
	file    *os.File // nil before the first segment, and if the one to start in is gone
	records *bufio.Reader
	// offset is that of the next record in the file.
	offset int64
	// gap is what is missing before the next record, and time is that of the last one.
	gap  *api.LogGap
	time time.Time
	// removed is set once the log's removal has been reported.
	removed bool
	text    []byte
}

// NewReader starts this many lines from the end of a log, or at its start for a negative number.
func NewReader(dir string, tail int) (*Reader, error) {
	if tail < 0 {
		return openAt(dir, position{})
	}
	log := &backwardScanner{dir: dir}
	if err := takeLastLines([]*backwardScanner{log}, tail); err != nil {
		return nil, err
	}
	return openAt(dir, log.start)
}

// openAt reads no more than one index interval before the position.
func openAt(dir string, at position) (*Reader, error) {
	r := &Reader{dir: dir, at: at, records: bufio.NewReaderSize(nil, readBytes)}
	if at == (position{}) {
		return r, nil
	}
	err := r.open(at.segment)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return nil, err
	}
	for _, entry := range at.segment.readIndex(dir) {
		if entry.records <= at.records {
			r.offset, r.at.records = entry.offset, entry.records
		}
	}
	r.rewind()
	for r.at.records < at.records && err == nil {
		_, err = r.nextRecord()
	}
	if err != nil && !errors.Is(err, io.EOF) { // a power cut may have taken records that had been read
		r.Close()
		return nil, err
	}
	return r, nil
}

// Tail gives the last records of a log, or as many of them as can be read.
func Tail(dir string, count int) (last []api.LogLine) {
	r, err := NewReader(dir, count)
	if err != nil {
		return nil
	}
	defer r.Close()
	for chunk, err := r.Next(); err == nil; chunk, err = r.Next() {
		if chunk.Output() != "" {
			last = append(last, chunk.Lines()...)
			last = last[max(0, len(last)-count):]
		}
	}
	return last
}

// Next returns the next records that share a time and a stream, or io.EOF when there are none for now.
func (r *Reader) Next() (api.LogChunk, error) {
	for {
		record, err := r.nextRecord()
		if errors.Is(err, io.EOF) {
			record, err = r.nextInLaterSegment()
		}
		if errors.Is(err, io.EOF) && r.gap != nil {
			return r.withGap(api.LogChunk{Time: r.time}), nil
		} else if err != nil {
			return api.LogChunk{}, err
		}
		h, ok := parseHeader(record)
		if !ok {
			r.noteGap(0, api.GapInterrupted)
			continue
		}
		r.time = h.time
		chunk := api.LogChunk{Time: h.time, Stream: h.stream}
		if r.at.segment.countsRecords() {
			chunk.Number = int(r.at.segment-firstSegment) + r.at.records
		}
		if h.partial {
			chunk.SetOutput(string(record[textAt : len(record)-1]))
		} else {
			chunk.SetOutput(r.joinLines(record))
		}
		return r.withGap(chunk), nil
	}
}

// joinLines gives a record's text, with that of the buffered records that follow it with the same header.
func (r *Reader) joinLines(first []byte) string {
	r.text = append(r.text[:0], first[textAt:]...)
	buffered, _ := r.records.Peek(r.records.Buffered()) // this reads nothing, so first stays valid
	rest := buffered
	for bytes.HasPrefix(rest, first[:textAt]) {
		end := bytes.IndexByte(rest, '\n') + 1
		if end == 0 {
			break
		}
		r.text, rest = append(r.text, rest[textAt:end]...), rest[end:]
		r.at.records++
	}
	taken, _ := r.records.Discard(len(buffered) - len(rest))
	r.offset += int64(taken)
	return string(r.text)
}

func (r *Reader) withGap(chunk api.LogChunk) api.LogChunk {
	chunk.Missing, r.gap = r.gap, nil
	return chunk
}

func (r *Reader) started() bool { return r.file != nil || r.at != position{} }

// noteGap takes 0 for an unknown number of lines. Of gaps that adjoin, the first gives the reason.
func (r *Reader) noteGap(lines int, reason api.LogGapReason) {
	switch {
	case r.gap == nil:
		r.gap = &api.LogGap{Lines: lines, Reason: reason}
	case r.gap.Lines == 0 || lines == 0:
		r.gap.Lines = 0
	default:
		r.gap.Lines += lines
	}
}

func (r *Reader) nextInLaterSegment() ([]byte, error) {
	for {
		sealed, existing := r.isSealed(), listSegments(r.dir) // in this order, since a segment is sealed after the next is made
		later := slices.IndexFunc(existing, func(s segment) bool { return !r.started() || s > r.at.segment })
		// If there is a later segment, this one is complete now, but may have grown since the last look.
		record, err := r.nextRecord()
		if !errors.Is(err, io.EOF) {
			return record, err
		}
		if later < 0 {
			if sealed && !r.removed {
				r.removed = true
				r.noteGap(0, api.GapRemoved)
			}
			return nil, io.EOF
		}
		lines, reason := r.missingBefore(existing[later], later > 0)
		err = r.open(existing[later])
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if reason != "" {
			r.noteGap(lines, reason)
		}
	}
}

// missingBefore says what lies between all that has been read and a later segment. The reason is empty if nothing does.
func (r *Reader) missingBefore(next segment, olderKept bool) (lines int, reason api.LogGapReason) {
	switch {
	case !next.countsRecords() && (r.file != nil && next == r.at.segment+1 || next == 0):
		return 0, ""
	case !next.countsRecords():
		return 0, api.GapRotated
	case r.started() && !r.at.segment.countsRecords() && olderKept:
		return 0, ""
	case r.started() && !r.at.segment.countsRecords():
		return 0, api.GapRotated
	}
	lines = int(next-max(r.at.segment, firstSegment)) - r.at.records
	switch {
	case lines <= 0:
		return 0, ""
	case olderKept: // rotation drops the oldest first
		return lines, api.GapNotStored
	}
	return lines, api.GapRotated
}

// isSealed reports whether the open segment has been followed by another.
func (r *Reader) isSealed() bool {
	info, err := r.file.Stat()
	return err == nil && info.Mode()&0o200 == 0
}

func (r *Reader) open(s segment) error {
	file, err := os.Open(s.path(r.dir))
	if err != nil {
		return err
	}
	r.Close()
	r.file, r.at, r.offset = file, position{segment: s}, 0
	r.rewind()
	return nil
}

func (r *Reader) nextRecord() ([]byte, error) {
	if r.file == nil {
		return nil, io.EOF
	}
	record, err := readRecord(r.records)
	if err != nil {
		r.rewind() // a record that is being written is read again, whole
		return nil, err
	}
	r.offset += int64(len(record))
	r.at.records++
	return record, nil
}

func (r *Reader) rewind() { r.records.Reset(io.NewSectionReader(r.file, r.offset, 1<<62)) }

// Close releases the open segment.
func (r *Reader) Close() {
	if r.file != nil {
		r.file.Close()
		r.file = nil
	}
}
