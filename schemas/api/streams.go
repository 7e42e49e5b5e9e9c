package api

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
	ChannelStart     Channel = 7 // from the caller of streamCommand, first: a NewCommand
	ChannelStarted   Channel = 8 // to the caller of streamCommand and attachCommand, first: a CommandStatus
)

// TerminalSize is a terminal's size in characters.
type TerminalSize struct {
	Columns int `json:"columns" jsonschema:"maximum=65535"`
	Rows    int `json:"rows" jsonschema:"maximum=65535"`
}

// Result ends a stream.
type Result struct {
	ExitCode int `json:"exit_code"`
	// Killed says what killed a command, if one of these reasons did.
	Killed KillReason `json:"killed,omitzero"`
	Error  *Error     `json:"error,omitzero"`
}
