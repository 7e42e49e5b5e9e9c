package api

import (
	"strings"
	"time"
	"unicode/utf8"
)

// KeepLogsFor is how long a node keeps a pod's logs after the pod has left its unit.
const KeepLogsFor = 7 * 24 * time.Hour

// The routes of a workload's logs.
var (
	ListLogSources = route[None, LogSources]("listLogSources", get, workloadPath+"/logs/sources", 200,
		"List the nodes that may have logs of a workload.", after,
		Parameter{"unit", "Only this unit's, which may be gone."}, container,
		Parameter{"access", "With true, those of its access log, in place of its pods' logs."})
	ReadLogs = route[LogQuery, LogChunks]("readLogs", post, workloadPath+"/logs/read", 200,
		"Read what one source has of a workload's logs, in time order.")
)

// LogSources says where a workload's logs are.
type LogSources struct {
	WorkloadID string      `json:"workload_id"`
	Sources    []LogSource `json:"sources"`
	// Running is set while one of the units has a pod that has not ended, on a node that is not lost.
	Running bool `json:"running"`
	// Finished means that no more output is to come: the units have succeeded or failed, or are gone with their workload.
	// A unit that was asked for by its key is also finished once it is stopped or gone.
	Finished bool `json:"finished"`
	// IfEmpty is the explanation to give if no source has a log.
	IfEmpty *Error `json:"if_empty,omitzero"`
	// Version is the workload's. Pass it as after to wait for a change.
	Version string `json:"version"`
}

// LogSource is a node that may have logs.
type LogSource struct {
	Node string `json:"node"`
	// Pod is set if the node's agent is of the first release, which serves one pod at a time, and takes no tail or previous.
	Pod string `json:"pod,omitzero"`
	// Current means that one of the units has its pod there. Otherwise the node has only earlier pods' logs.
	// For an access log it means that the node is not lost.
	Current bool `json:"current"`
}

// LogQuery asks one source for logs.
type LogQuery struct {
	// WorkloadID, Node and Pod are as the list of sources has them.
	WorkloadID string `json:"workload_id"`
	Node       string `json:"node"`
	Pod        string `json:"pod,omitzero"`
	// Access reads the workload's access log, in place of its pods' logs. It takes no unit, container or previous.
	Access bool `json:"access,omitzero"`
	// Unit is a unit's key. Default: all units.
	Unit string `json:"unit,omitzero"`
	// Container is a container's name. Default: each pod's first main one.
	Container string `json:"container,omitzero"`
	// Since leaves out what was written earlier.
	Since time.Time `json:"since,omitzero"`
	// Tail starts this many lines from the end. Default: all that is kept.
	Tail *int `json:"tail,omitzero" jsonschema:"minimum=0"`
	// Previous reads only the run of the container that ended last.
	Previous bool `json:"previous,omitzero"`
	// Follow goes on with new output and new pods, until the caller leaves.
	Follow bool `json:"follow,omitzero"`
	// Cursors go on from an earlier answer: they are its start's, updated with those of its chunks.
	Cursors map[string]string `json:"cursors,omitzero"`
}

// LogEnd is the cursor of a pod whose log has been read to its end.
const LogEnd = "end"

// LogChunk is what a container wrote to one stream at one time. One without text only carries its other fields.
type LogChunk struct {
	Time time.Time `json:"time,omitzero"`
	Unit string    `json:"unit,omitzero"`
	Pod  string    `json:"pod,omitzero"`
	// Node is set in an access log, where Pod names a part of that node's log.
	Node string `json:"node,omitzero"`
	// Number is that of its first line, as in a LogLine.
	Number int `json:"number,omitzero"`
	// Missing is set when output is missing just before it.
	Missing *LogGap `json:"missing,omitzero"`
	Stream  string  `json:"stream,omitzero"`
	// Text is whole lines with their newlines, or a piece of a line that goes on in the stream's next chunk.
	Text string `json:"text,omitzero"`
	// Bytes replaces Text where that would not be UTF-8.
	Bytes []byte `json:"bytes,omitzero"`
	// Cursor is the place after it in the pod's log.
	Cursor string `json:"cursor,omitzero"`
	// Start is set in an answer's first chunk, and again whenever the cursors are to be replaced.
	Start *LogStart `json:"start,omitzero"`
	// CaughtUp follows all that had been written when the node last looked. A followed answer has one every few seconds.
	CaughtUp bool `json:"caught_up,omitzero"`
}

// LogStart says where an answer begins.
type LogStart struct {
	// Logs counts the pods that match the query's unit and container.
	Logs int `json:"logs"`
	// Cursors are by pod. A pod without one is read from its start.
	Cursors map[string]string `json:"cursors"`
	// RunEndedAt, for previous, is when the run ended. It is absent if none has.
	RunEndedAt time.Time `json:"run_ended_at,omitzero"`
}

// Output is the chunk's bytes as they were written.
func (c *LogChunk) Output() string {
	if c.Bytes != nil {
		return string(c.Bytes)
	}
	return c.Text
}

// SetOutput fills in Text or Bytes.
func (c *LogChunk) SetOutput(output string) {
	c.Text, c.Bytes = output, nil
	if !utf8.ValidString(output) {
		c.Text, c.Bytes = "", []byte(output)
	}
}

// Lines splits a chunk into its records. A gap with no output gives one partial record.
func (c *LogChunk) Lines() (lines []LogLine) {
	line := LogLine{Time: c.Time, Unit: c.Unit, Pod: c.Pod, Node: c.Node, Number: c.Number, Missing: c.Missing, Stream: c.Stream}
	for output := range strings.Lines(c.Output()) {
		text, whole := strings.CutSuffix(output, "\n")
		line.Text, line.Bytes, line.Partial = text, nil, !whole
		if c.Bytes != nil && !utf8.ValidString(text) {
			line.Text, line.Bytes = strings.ToValidUTF8(text, "\uFFFD"), []byte(text)
		}
		lines, line.Missing = append(lines, line), nil
		if line.Number > 0 {
			line.Number++
		}
	}
	if line.Missing != nil {
		line.Stream, line.Partial = "stdout", true
		if line.Time.IsZero() {
			line.Time = time.Now().UTC()
		}
		lines = append(lines, line)
	}
	return lines
}

// LogLine is one line of a container's output. A unit's logs route sends one a line.
type LogLine struct {
	Time time.Time `json:"time"`
	// Unit and Pod say whose line it is, where several are merged.
	Unit string `json:"unit,omitzero"`
	Pod  string `json:"pod,omitzero"`
	// Node, in an access log, is the node that answered the request.
	Node string `json:"node,omitzero"`
	// Number counts the log's records from 1, missing ones included. Output that an earlier release kept has none.
	Number int `json:"number,omitzero"`
	// Missing is set when output is missing just before this record. At the end of a log it comes in a partial record with no text.
	Missing *LogGap `json:"missing,omitzero"`
	// Stream is stdout or stderr.
	Stream string `json:"stream"`
	// Text lacks the newline. Bytes that are not UTF-8 become U+FFFD.
	Text string `json:"text"`
	// Bytes is the text as it was written, where that is not UTF-8.
	Bytes []byte `json:"bytes,omitzero"`
	// Partial is set when the line goes on in the stream's next record.
	Partial bool `json:"partial,omitzero"`
}

// LogGap describes output that a log lacks.
type LogGap struct {
	// Lines is how many records are missing, if that is known.
	Lines  int          `json:"lines,omitzero"`
	Reason LogGapReason `json:"reason"`
	// Message, for a node that does not answer, names it and says what happened.
	Message string `json:"message,omitzero"`
}

// LogGapReason says why a log lacks some output.
type LogGapReason string

// The reasons for a gap.
const (
	GapRotated     LogGapReason = "rotated"     // the log reached its log_mib before they were read
	GapNotStored   LogGapReason = "not_stored"  // the node could not write them, as on a full disk
	GapRemoved     LogGapReason = "removed"     // the pod's log was removed while it was being read
	GapEvicted     LogGapReason = "evicted"     // the logs of ended pods had filled their share of the node's disk
	GapUnreachable LogGapReason = "unreachable" // a node does not answer, which only a client that merges sources reports
	GapInterrupted LogGapReason = "interrupted" // the keeper was killed or the node lost power, so some may be lost
)

// EndedPod is a pod that has ended and left its unit. The unit may be gone too.
type EndedPod struct {
	Unit     string    `json:"unit"`
	Pod      string    `json:"pod"`
	Node     string    `json:"node"`
	Revision int       `json:"revision"`
	EndedAt  time.Time `json:"ended_at"`
	// Failed means that one of its containers crashed.
	Failed bool   `json:"failed"`
	Reason string `json:"reason,omitzero"`
	// Container and Exit are of the container that crashed, or else the first main one. They are absent if it never ran.
	Container string `json:"container,omitzero"`
	Exit      *Exit  `json:"exit,omitzero"`
}
