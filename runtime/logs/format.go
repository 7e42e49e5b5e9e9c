// Package logs keeps containers' output, with times and streams, within a size cap.
//
// A container's log is a directory of numbered segments. Each line is
// "TIME STREAM F|P TEXT", the form that log shippers know from CRI, where P
// marks a line that goes on in the stream's next record.
//
// A segment is named after the number of its first record, so a reader can
// count the records that were rotated away or could not be written. A segment
// becomes read-only once another follows it. An empty P record, which output
// never makes, marks a place where an unknown amount may be lost.
//
// Beside a segment lies its index, which lets a reader start in its middle. Beside the containers' directories of a pod that control has
// withdrawn lies pod.json, which says whose logs they are and has the number of the whole directory's format.
package logs

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/schemas/api"
)

const (
	// maxText is where a line is split.
	maxText = 16 << 10
	// segments is how many files share the cap, so that dropping the oldest keeps most of the log.
	segments = 4
	// maxSegmentBytes keeps it quick to count a segment's records.
	maxSegmentBytes = 64 << 20

	// readBytes is a reader's buffer, which holds the longest record and bounds a chunk.
	readBytes = 32 << 10

	timeLayout = "2006-01-02T15:04:05.000000000Z"
)

func appendRecord(out, stamp []byte, stream string, text []byte, partial bool) []byte {
	tag := " F "
	if partial {
		tag = " P "
	}
	out = append(append(append(append(out, stamp...), ' '), stream...), tag...)
	return append(append(out, text...), '\n')
}

// Where the fields of a record begin.
const (
	streamAt = len(timeLayout + " ")
	tagAt    = streamAt + len(Stdout+" ")
	textAt   = tagAt + len("F ")
)

// header is the part of a record before its text.
type header struct {
	time    time.Time
	stream  string
	partial bool
}

// parseHeader reports false for a record that is damaged, or that marks a loss.
func parseHeader(record []byte) (h header, ok bool) {
	if len(record) <= textAt || h.time.UnmarshalText(record[:len(timeLayout)]) != nil {
		return h, false
	}
	switch string(record[streamAt-1 : tagAt]) {
	case " " + Stdout + " ":
		h.stream = Stdout
	case " " + Stderr + " ":
		h.stream = Stderr
	default:
		return h, false
	}
	tag := record[tagAt:textAt]
	h.partial = string(tag) == "P "
	return h, string(tag) == "F " || h.partial && len(record) > textAt+1
}

// segment is the number in a segment's name.
type segment int

// firstSegment starts with a log's first record. The first release numbered its segments 0, 1, 2 and so on.
const firstSegment segment = 1_000_000_000_000

func (s segment) countsRecords() bool { return s >= firstSegment }

func (s segment) path(dir string) string { return filepath.Join(dir, fmt.Sprintf("%010d.log", s)) }

func (s segment) remove(dir string) {
	_ = os.Remove(s.path(dir)) // one that stays is tried again with the next
	_ = os.Remove(s.indexPath(dir))
}

// listSegments gives a log's segments, oldest first.
func listSegments(dir string) []segment {
	entries, _ := os.ReadDir(dir) // a log that does not exist yet is empty
	var found []segment
	for _, entry := range entries {
		if number, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".log")); err == nil {
			found = append(found, segment(number))
		}
	}
	return found
}

// position is the place after some records of a segment. The zero one is before the log's first record, even if that is gone.
type position struct {
	segment segment
	records int
}

func (p position) cursor() string {
	return strconv.Itoa(int(p.segment)) + ":" + strconv.Itoa(p.records)
}

func parseCursor(cursor string) (position, error) {
	first, second, _ := strings.Cut(cursor, ":")
	number, firstErr := strconv.ParseUint(first, 10, 62)
	records, secondErr := strconv.ParseUint(second, 10, 62)
	if firstErr != nil || secondErr != nil {
		return position{}, api.InvalidField("cursors", "format", fmt.Sprintf("has %.40q, which no answer gave", cursor))
	}
	return position{segment(number), int(records)}, nil
}

// scan visits the whole records of a segment between two offsets. A segment that is gone has none.
func (s segment) scan(dir string, from, to int64, visit func(record []byte)) error {
	file, err := os.Open(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	records := bufio.NewReaderSize(io.NewSectionReader(file, from, to-from), readBytes)
	for {
		record, err := readRecord(records)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		visit(record)
	}
}

// size is 0 for a segment that is gone.
func (s segment) size(dir string) int64 {
	if info, err := os.Stat(s.path(dir)); err == nil {
		return info.Size()
	}
	return 0
}

// readRecord reads up to a newline. The result lasts until the next read.
func readRecord(from *bufio.Reader) ([]byte, error) {
	record, err := from.ReadSlice('\n')
	if !errors.Is(err, bufio.ErrBufferFull) {
		return record, err
	}
	record = bytes.Clone(record) // only a damaged segment has one so long
	rest, err := from.ReadBytes('\n')
	return append(record, rest...), err
}
