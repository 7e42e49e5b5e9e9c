package logs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// indexInterval is how much is written between two entries of an index.
const indexInterval = 64 << 10

// indexEntry is a place in a segment, stored as the line "LATEST OFFSET RECORDS".
type indexEntry struct {
	// latest is no earlier than any record before that place in the whole log, even if the clock was set back. Zero means not known.
	latest  time.Time
	offset  int64
	records int
}

// indexPath is hidden from the patterns with which log shippers find segments.
func (s segment) indexPath(dir string) string {
	return filepath.Join(dir, fmt.Sprintf(".%010d.index", s))
}

// appendIndex ignores failures, since an entry that is missing only makes a reader start earlier.
func (s segment) appendIndex(dir string, entry indexEntry) {
	file, err := os.OpenFile(s.indexPath(dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err == nil {
		_, _ = fmt.Fprintln(file, entry.latest.UTC().Format(timeLayout), entry.offset, entry.records)
		file.Close()
	}
}

// readIndex gives the entries in order, of which the first is always the segment's start.
func (s segment) readIndex(dir string) []indexEntry {
	index := []indexEntry{{}}
	data, _ := os.ReadFile(s.indexPath(dir)) // a short segment has none, nor has one of the first release
	size := s.size(dir)
	for line := range strings.Lines(string(data)) {
		switch entry, ok := parseIndexEntry(line); {
		case !ok || entry.offset > size: // a full disk or a power cut has torn the index or the segment
		case entry.offset == 0:
			index[0].latest = entry.latest
		case entry.offset > index[len(index)-1].offset:
			index = append(index, entry)
		}
	}
	return index
}

func parseIndexEntry(line string) (entry indexEntry, ok bool) {
	words := strings.Fields(line)
	if len(words) != 3 || !strings.HasSuffix(line, "\n") {
		return entry, false
	}
	var errs [3]error
	entry.latest, errs[0] = time.Parse(time.RFC3339Nano, words[0])
	entry.offset, errs[1] = strconv.ParseInt(words[1], 10, 64)
	entry.records, errs[2] = strconv.Atoi(words[2])
	return entry, errors.Join(errs[:]...) == nil
}

// positionBefore finds the last indexed place before which all records are older than a time.
func positionBefore(dir string, since time.Time) position {
	if since.IsZero() {
		return position{}
	}
	for _, s := range slices.Backward(listSegments(dir)) {
		for _, entry := range slices.Backward(s.readIndex(dir)) {
			if !entry.latest.IsZero() && entry.latest.Before(since) {
				return position{s, entry.records}
			}
		}
	}
	return position{}
}
