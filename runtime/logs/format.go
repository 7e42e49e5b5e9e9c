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
	"unicode/utf8"

	"github.com/zero/zero/schemas/api"
)

const (
	// maxText is where a line is split.
	maxText = 16 << 10
	// segments is how many files share the cap, so that dropping the oldest keeps most of the log.
	segments = 4
	// maxSegmentBytes keeps it quick to count a segment's records.
	maxSegmentBytes = 64 << 20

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

func parseRecord(record []byte) (api.LogLine, bool) {
	stamp, rest, _ := strings.Cut(strings.TrimSuffix(string(record), "\n"), " ")
	stream, rest, _ := strings.Cut(rest, " ")
	tag, text, whole := strings.Cut(rest, " ")
	at, err := time.Parse(time.RFC3339Nano, stamp)
	line := api.LogLine{Time: at, Stream: stream, Partial: tag == "P", Text: text}
	if !utf8.ValidString(text) {
		line.Text, line.Bytes = strings.ToValidUTF8(text, "\uFFFD"), []byte(text)
	}
	return line, whole && err == nil && len(stamp) == len(timeLayout) && len(stream) == len(Stdout) && (tag == "F" || tag == "P")
}

// endsLine reports whether a record is the last of its line, without parsing it.
func endsLine(record []byte) bool {
	const tagAt = len(timeLayout + " " + Stdout + " ")
	return len(record) <= tagAt || record[tagAt] != 'P'
}

// segment is the number in a segment's name.
type segment int

// firstSegment starts with a log's first record. The first release numbered its segments 0, 1, 2 and so on.
const firstSegment segment = 1_000_000_000_000

func (s segment) countsRecords() bool { return s >= firstSegment }

func (s segment) path(dir string) string { return filepath.Join(dir, fmt.Sprintf("%010d.log", s)) }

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

// contents counts what a segment holds, but for a record at its end that is not whole.
type contents struct {
	records, lines int
	size           int64
}

func (s segment) measure(dir string) (found contents, _ error) {
	file, err := os.Open(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return found, err
	}
	records := bufio.NewReaderSize(io.LimitReader(file, info.Size()), batchBytes)
	for {
		record, err := readRecord(records)
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return found, err
		}
		found.records++
		found.size += int64(len(record))
		if endsLine(record) {
			found.lines++
		}
	}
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
