// Package logs keeps containers' output, with times and streams, within a size cap.
//
// A container's log is a directory of numbered segments. Each line is
// "TIME STREAM F|P TEXT", the form that log shippers know from CRI, where P
// marks a line that goes on in the stream's next record.
package logs

import (
	"bytes"
	"fmt"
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
	fields := bytes.SplitN(bytes.TrimSuffix(record, []byte{'\n'}), []byte{' '}, 4)
	if len(fields) != 4 {
		return api.LogLine{}, false
	}
	at, err := time.Parse(time.RFC3339Nano, string(fields[0]))
	return api.LogLine{
		Time: at, Stream: string(fields[1]), Partial: string(fields[2]) == "P", Text: strings.ToValidUTF8(string(fields[3]), "\uFFFD"),
	}, err == nil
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
