// Package helper is the process in a container that forks its commands, and what the agent says to it.
//
// It is a mode of zero-init, so it imports nothing that is slow to initialize. It inherits a listening socket that no path in the
// container leads to. It greets each connection, and then serves one Request on it. All that it sends is as untrusted as the pod.
package helper

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"time"
)

// Version is in the name of a helper's socket, since a helper outlives an upgrade of its agent. Raise it with any change that an
// earlier helper would misread.
const Version = "1"

// Kind is the first byte of a frame. Four bytes of length follow, and then the data.
type Kind byte

// The kinds of frame.
const (
	KindGreeting Kind = iota + 1 // from the helper, first. No request is sent before it, so a connection without one is safe to repeat.
	KindRequest                  // to the helper: a Request
	KindInput                    // to the helper: standard input, or a file's content
	KindInputEnd                 // to the helper
	KindStarted                  // a Started
	KindStdout                   // also a file's content
	KindStderr
	KindEntry  // an Entry
	KindExit   // last: an Exit
	KindDone   // last, where there is no exit to tell
	KindFailed // last: a Failure
)

// The limits of a frame's data.
const (
	MaxDataBytes    = 128 << 10
	maxRequestBytes = 2 << 20
	headerBytes     = 5
)

// Request has one of its pointers.
type Request struct {
	// ID names a command. It is also the mark of its Tree.
	ID     uint64  `json:"id,omitzero"`
	Start  *Start  `json:"start,omitzero"`
	Attach *Attach `json:"attach,omitzero"`
	Resize *Size   `json:"resize,omitzero"`
	Signal *int    `json:"signal,omitzero"`
	File   *File   `json:"file,omitzero"`
}

// Start starts a command. The connection then takes its input, and gets its exit.
// It also gets the output of one that is not in the background, which is killed when the connection ends.
type Start struct {
	Argv []string `json:"argv"`
	// Env adds to the helper's own variables.
	Env []string `json:"env,omitzero"`
	Dir string   `json:"dir"`
	// DirOptional starts it in / if its user cannot enter Dir.
	DirOptional bool          `json:"dir_optional,omitzero"`
	Stdin       bool          `json:"stdin,omitzero"`
	Terminal    *Size         `json:"terminal,omitzero"`
	Timeout     time.Duration `json:"timeout,omitzero"`
	Background  bool          `json:"background,omitzero"`
	// Hold keeps a background command's output waiting, for some seconds at most, until a connection attaches.
	Hold bool `json:"hold,omitzero"`
	// Quiet drops the output.
	Quiet bool `json:"quiet,omitzero"`
	// Expand puts secret variables in place of $(NAME) in Argv.
	Expand bool `json:"expand,omitzero"`
}

// Attach follows a background command. The connection takes input as that of Start does.
type Attach struct {
	// Offset is how much output to leave out, or -1 for all so far.
	Offset   int64 `json:"offset,omitzero"`
	NoOutput bool  `json:"no_output,omitzero"`
	// KeptOnly ends the answer after the output so far.
	KeptOnly bool `json:"kept_only,omitzero"`
}

// Size is a terminal's.
type Size struct {
	Columns int `json:"columns"`
	Rows    int `json:"rows"`
}

// Started is the first answer to Start and Attach.
type Started struct {
	PID int `json:"pid"`
	// Offset is how much output came before that which follows.
	Offset int64 `json:"offset,omitzero"`
}

// Exit is how a command ended.
type Exit struct {
	Code     int  `json:"code"`
	TimedOut bool `json:"timed_out,omitzero"`
}

// Failure says why a request was not served.
type Failure struct {
	Cause string `json:"cause"`
	// Errno is 0 where no system call failed.
	Errno int `json:"errno,omitzero"`
	// Code, for a command that cannot start, is what a shell would exit with.
	Code int `json:"code,omitzero"`
}

func (f *Failure) Error() string { return f.Cause }

// Frames reads and writes the frames of a connection. One goroutine may read while another writes.
type Frames struct {
	Conn io.ReadWriter
	read []byte
}

var errFrameTooLarge = errors.New("a frame is too large")

// Read gives the next frame, whose data lasts until the next call. It reads nothing beyond it.
func (f *Frames) Read() (Kind, []byte, error) { return f.readUpTo(MaxDataBytes) }

func (f *Frames) readUpTo(limit uint32) (Kind, []byte, error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(f.Conn, header[:]); err != nil {
		return 0, nil, err
	}
	length := binary.BigEndian.Uint32(header[1:])
	if length > limit {
		return 0, nil, errFrameTooLarge
	}
	if int(length) > cap(f.read) {
		f.read = make([]byte, max(int(length), min(2*cap(f.read), MaxDataBytes)))
	}
	_, err := io.ReadFull(f.Conn, f.read[:length])
	return Kind(header[0]), f.read[:length], err
}

// Write sends one frame.
func (f *Frames) Write(kind Kind, data []byte) error {
	const copiedUpTo = 1024 // a small frame is worth a copy, to wake its reader once
	header := binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(data)))
	if len(data) <= copiedUpTo {
		_, err := f.Conn.Write(append(header, data...))
		return err
	}
	if _, err := f.Conn.Write(header); err != nil {
		return err
	}
	_, err := f.Conn.Write(data)
	return err
}

// Writer sends what is written to it in frames of a kind.
func (f *Frames) Writer(kind Kind) io.Writer { return frameWriter{f, kind} }

type frameWriter struct {
	frames *Frames
	kind   Kind
}

func (w frameWriter) Write(data []byte) (sent int, err error) {
	for sent < len(data) {
		piece := data[sent:min(len(data), sent+MaxDataBytes)]
		if err := w.frames.Write(w.kind, piece); err != nil {
			return sent, err
		}
		sent += len(piece)
	}
	return sent, nil
}

// Send writes a frame of JSON.
func Send[T any](f *Frames, kind Kind, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return f.Write(kind, data)
}

// Decode reads a frame of JSON.
func Decode[T any](data []byte) (value T, err error) {
	err = json.Unmarshal(data, &value)
	return value, err
}
