// Package logs keeps containers' output, with times and streams, within a size cap.
//
// A container's log is a directory of numbered segments. Each line is
// "TIME STREAM F|P TEXT", the form that log shippers know from CRI, where P
// marks a line that goes on in the stream's next record.
package logs

import (
	"fmt"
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
	if !utf8.ValidString(text) { // much quicker than the repair's own look
		text = strings.ToValidUTF8(text, "\uFFFD")
	}
	at, err := time.Parse(time.RFC3339Nano, stamp)
	return api.LogLine{Time: at, Stream: stream, Partial: tag == "P", Text: text}, whole && err == nil
}

func segmentPath(dir string, number int) string {
	return filepath.Join(dir, fmt.Sprintf("%010d.log", number))
}

// listSegments gives the numbers of a log's segments, oldest first.
func listSegments(dir string) []int {
	entries, _ := os.ReadDir(dir) // a log that does not exist yet is empty
	var numbers []int
	for _, entry := range entries {
		if number, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".log")); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}
