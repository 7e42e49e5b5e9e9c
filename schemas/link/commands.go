package link

import "github.com/zero/zero/schemas/api"

// ProtocolCommands is the first whose agents serve a PodRequest.
const ProtocolCommands = 2

// The channels that only a stream of PodRequests has.
const (
	// ChannelRequestPart carries a PodRequest's JSON, but for its last piece.
	ChannelRequestPart api.Channel = 64
	// ChannelRequest carries that last piece.
	ChannelRequest api.Channel = 65
)

// MaxPodRequestBytes has room for a command in which JSON escapes every byte.
const MaxPodRequestBytes = 8 * api.MaxCommandBytes

// PodRequest asks for one thing of a pod's commands or files. It has one of its pointers, or List.
//
// A Call with Requests opens a stream that carries them one after another, which spares each a TLS handshake.
// A request is followed by its input, and answered with output and an api.Result. Input that comes after that is dropped.
type PodRequest struct {
	Pod string `json:"pod"`
	// Start is answered with an api.CommandStatus, and then as Attach is. Its stdin travels as input.
	Start *StartRequest `json:"start,omitzero"`
	// List is answered with api.Commands as output.
	List    bool            `json:"list,omitzero"`
	Attach  *AttachRequest  `json:"attach,omitzero"`
	Control *ControlRequest `json:"control,omitzero"`
	File    *FileRequest    `json:"file,omitzero"`
}

// StartRequest starts a command.
type StartRequest struct {
	Command api.NewCommand `json:"command"`
	// StdinBytes is how much of the input is the command's stdin field.
	StdinBytes int `json:"stdin_bytes,omitzero"`
	// Detach has the result come as soon as a background command has started.
	Detach bool `json:"detach,omitzero"`
	// MaxOutputBytes, if set, is how much of each of its two outputs is sent.
	MaxOutputBytes int `json:"max_output_bytes,omitzero"`
}

// AttachRequest follows a background command. It is answered with an api.CommandStatus and the output.
// An answer that control gathers, with KeptOnly or MaxOutputBytes, has the status again before the result if the command has ended.
type AttachRequest struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset,omitzero"`
	// KeptOnly ends the answer after the output so far.
	KeptOnly bool `json:"kept_only,omitzero"`
	// AfterEnd begins the answer once the command has ended.
	AfterEnd bool `json:"after_end,omitzero"`
}

// ControlRequest does one thing to a running command.
type ControlRequest struct {
	ID string `json:"id"`
	// Feed passes the request's input on, and CloseInput then ends the command's.
	Feed       bool              `json:"feed,omitzero"`
	CloseInput bool              `json:"close_input,omitzero"`
	Resize     *api.TerminalSize `json:"resize,omitzero"`
	Signal     int               `json:"signal,omitzero"`
	Kill       bool              `json:"kill,omitzero"`
}

// FileRequest is one call on a container's files. Its input and output are the bodies of the route that Route names.
type FileRequest struct {
	Route     string `json:"route"`
	Container string `json:"container"`
	User      string `json:"user,omitzero"`
	Path      []byte `json:"path"` // it need not be UTF-8
	To        []byte `json:"to,omitempty"`
	Mode      *int   `json:"mode,omitzero"`
	Depth     int    `json:"depth,omitzero"`
	Recursive bool   `json:"recursive,omitzero"`
}
