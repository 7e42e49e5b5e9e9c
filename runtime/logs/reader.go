package logs

import (
	"bufio"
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
	current segment
	file    *os.File // nil before the first segment
	records *bufio.Reader
	// offset and read say how many bytes and records of the current segment have been read.
	offset int64
	read   int
	// gap is what is missing before the next record.
	gap *api.LogGap
	// removed is set once the log's removal has been reported.
	removed bool
}

// NewReader starts this many lines from the end of a log, or at its start for a negative number.
func NewReader(dir string, tail int) (*Reader, error) {
	r := &Reader{dir: dir, records: bufio.NewReaderSize(nil, batchBytes)}
	if tail < 0 {
		return r, nil
	}
	existing := listSegments(dir)
	for i, s := range slices.Backward(existing) {
		found, err := s.measure(dir)
		if err != nil {
			return nil, err
		}
		if found.lines > tail || found.lines == tail && i == 0 {
			return r, r.seek(s, found.lines-tail)
		}
		tail -= found.lines
	}
	return r, nil
}

// seek starts in a segment, after some of its lines. If that has just been dropped, the reader starts at what is left.
func (r *Reader) seek(s segment, lines int) error {
	err := r.open(s)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for lines > 0 && err == nil {
		var record []byte
		record, err = r.nextRecord()
		if endsLine(record) {
			lines--
		}
	}
	if err != nil {
		r.Close()
	}
	return err
}

// Tail gives the last records of a log, or as many of them as can be read.
func Tail(dir string, count int) (last []api.LogLine) {
	r, err := NewReader(dir, count)
	if err != nil {
		return nil
	}
	defer r.Close()
	for line, err := r.Next(); err == nil; line, err = r.Next() {
		if line.Text != "" || !line.Partial {
			last = append(last[max(0, len(last)-count+1):], line)
		}
	}
	return last
}

// Next returns the next record, or io.EOF when there is none for now.
func (r *Reader) Next() (api.LogLine, error) {
	for {
		record, err := r.nextRecord()
		if errors.Is(err, io.EOF) {
			record, err = r.nextInLaterSegment()
		}
		if errors.Is(err, io.EOF) && r.gap != nil {
			return r.withGap(api.LogLine{Time: time.Now().UTC(), Stream: Stdout, Partial: true}), nil
		} else if err != nil {
			return api.LogLine{}, err
		}
		line, ok := parseRecord(record)
		if !ok || line.Partial && line.Text == "" {
			r.noteGap(0, api.GapInterrupted)
			continue
		}
		if r.current.countsRecords() {
			line.Number = int(r.current-firstSegment) + r.read
		}
		return r.withGap(line), nil
	}
}

func (r *Reader) withGap(line api.LogLine) api.LogLine {
	line.Missing, r.gap = r.gap, nil
	return line
}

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
		later := slices.IndexFunc(existing, func(s segment) bool { return r.file == nil || s > r.current })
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
	started := r.file != nil
	switch {
	case !next.countsRecords() && (started && next == r.current+1 || next == 0):
		return 0, ""
	case !next.countsRecords():
		return 0, api.GapRotated
	case started && !r.current.countsRecords() && olderKept:
		return 0, ""
	case started && !r.current.countsRecords():
		return 0, api.GapRotated
	}
	lines = int(next-max(r.current, firstSegment)) - r.read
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
	r.file, r.current, r.offset, r.read = file, s, 0, 0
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
	r.read++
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
