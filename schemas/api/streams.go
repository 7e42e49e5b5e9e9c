package api

import (
	"time"
)

// LogLine is one line of a container's output. The logs route sends one a line.
type LogLine struct {
	Time time.Time `json:"time"`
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
}

// LogGapReason says why a log lacks some output.
type LogGapReason string

// The reasons for a gap.
const (
	GapRotated     LogGapReason = "rotated"     // the log reached its log_mib before they were read
	GapNotStored   LogGapReason = "not_stored"  // the node could not write them, as on a full disk
	GapRemoved     LogGapReason = "removed"     // the pod was removed, with its log, before they were read
	GapInterrupted LogGapReason = "interrupted" // the keeper was killed or the node lost power, so some may be lost
)

// Channel is the first byte of each binary WebSocket message of exec and forward.
type Channel byte

// The channels of a stream.
const (
	ChannelInput     Channel = 0 // from the caller: standard input, or bytes for the port
	ChannelOutput    Channel = 1 // to the caller: standard output, or bytes from the port
	ChannelError     Channel = 2 // to the caller: standard error
	ChannelResize    Channel = 3 // from the caller: a TerminalSize
	ChannelInputEnd  Channel = 4 // from the caller: no more input follows
	ChannelOutputEnd Channel = 5 // to the caller of forward: no more output follows
	ChannelResult    Channel = 6 // to the caller, last: a Result
)

// TerminalSize is a terminal's size in characters.
type TerminalSize struct {
	Columns int `json:"columns"`
	Rows    int `json:"rows"`
}

// Result ends a stream.
type Result struct {
	ExitCode int    `json:"exit_code"`
	Error    *Error `json:"error,omitzero"`
}
