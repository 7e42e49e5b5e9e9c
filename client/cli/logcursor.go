package cli

import (
	"time"

	"github.com/zero/zero/schemas/api"
)

// gapDisconnected is the one reason for a gap that only the command line has.
const gapDisconnected api.LogGapReason = "disconnected"

func gapRecord(reason api.LogGapReason) api.LogLine {
	return api.LogLine{Time: time.Now().UTC(), Stream: "stdout", Partial: true, Missing: &api.LogGap{Reason: reason}}
}

func isOnlyGap(line api.LogLine) bool { return line.Partial && line.Text == "" }

// logCursor is the last record printed. When a log is read again from its start, it skips what came up to that record.
// It finds the record by its time, since an agent of the first release sends no numbers, and a new pod's start again.
type logCursor struct {
	// at and number are that record's, and sameTime is how many printed records have its time.
	at               time.Time
	number, sameTime int
	// latest is the latest time printed. The two streams are stamped apart, so it may be later than at.
	latest time.Time
	// cutOff is set if the last read did not reach the log's end.
	cutOff bool

	// seeking is set until a read has passed that record. skipped counts the records passed that have its time.
	seeking bool
	skipped int
}

func (c *logCursor) started() bool { return !c.at.IsZero() }

// rewind prepares for a read from the start.
func (c *logCursor) rewind() { c.seeking, c.skipped = c.started(), 0 }

// advance reports whether a record is new. If the last one printed has gone from the log, it gives the record the gap since.
func (c *logCursor) advance(line *api.LogLine) (isNew bool) {
	if isOnlyGap(*line) {
		return true
	}
	if c.seeking {
		follows := c.cutOff && c.number > 0 && line.Number > c.number
		switch {
		case follows && line.Number == c.number+1:
			line.Missing = nil
		case follows:
			line.Missing = &api.LogGap{Lines: line.Number - c.number - 1, Reason: api.GapRotated}
		case !line.Time.After(c.latest):
			c.skip(line)
			return false
		case c.cutOff:
			line.Missing = &api.LogGap{Reason: gapDisconnected}
		}
		c.seeking = false
	}
	if !line.Time.Equal(c.at) {
		c.at, c.sameTime = line.Time, 0
	}
	c.number = line.Number
	c.sameTime++
	if line.Time.After(c.latest) {
		c.latest = line.Time
	}
	return true
}

func (c *logCursor) skip(line *api.LogLine) {
	if line.Time.Equal(c.at) {
		c.skipped++
		found := line.Number == c.number
		if c.number == 0 || line.Number == 0 {
			found = c.skipped == c.sameTime
		}
		c.seeking = !found
	}
}
