package api

import (
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// The limits of commands.
const (
	// MaxCommandBytes bounds a command's arguments, variables and folder together.
	MaxCommandBytes = 128 << 10
	// MaxAnswerOutputBytes bounds each of stdout and stderr in an answer.
	MaxAnswerOutputBytes = 1 << 20
	// KeptOutputBytes is how much of a background command's latest output is kept.
	KeptOutputBytes = 256 << 10
	// MaxRunningCommands bounds those of one pod.
	MaxRunningCommands = 256
	// KeptCommands is how many of a pod's background commands are listed after their end.
	KeptCommands = 16
	// MaxCommandSeconds bounds a timeout.
	MaxCommandSeconds = 30 * 86400
)

// NewCommand starts a process in a container. No shell reads it.
type NewCommand struct {
	// Command is the program, then its arguments.
	Command []string `json:"command" jsonschema:"minItems=1,maxItems=4096"`
	// Container is where it runs. Default: the first main one.
	Container string `json:"container,omitzero" jsonschema:"maxLength=63"`
	// User is a name or a number, with an optional :GROUP. Default: the container's.
	User string `json:"user,omitzero" jsonschema:"maxLength=128"`
	// WorkingDir may be relative to the container's own, which is the default, or start with ~ for the user's home.
	WorkingDir string `json:"working_dir,omitzero" jsonschema:"maxLength=4096"`
	// Env adds to the container's variables.
	Env map[string]string `json:"env,omitempty" maxProperties:"1024"`
	// Stdin is the start of its standard input.
	Stdin string `json:"stdin,omitzero" jsonschema:"minLength=0"`
	// KeepStdinOpen lets more input follow. Otherwise the input ends after stdin.
	KeepStdinOpen bool `json:"keep_stdin_open,omitzero"`
	// Terminal gives it a terminal of this size. All its output is then stdout.
	Terminal *TerminalSize `json:"terminal,omitzero"`
	// TimeoutSeconds is when it is killed, with all that it has started. Default: never.
	TimeoutSeconds int `json:"timeout_seconds,omitzero" jsonschema:"maximum=2592000"`
	// Background lets it outlive the call. Otherwise it is killed when its caller goes.
	Background bool `json:"background,omitzero"`
	// Tag is the caller's own name for it, which lists show.
	Tag string `json:"tag,omitzero" jsonschema:"maxLength=256"`
	// Encoding is that of stdin, and of the answer's stdout and stderr. Default: text.
	Encoding Encoding `json:"encoding,omitzero"`
}

// Check lists what the schema cannot state.
func (c *NewCommand) Check() (faults []strict.Fault) {
	add := func(field, rule, message string) {
		faults = append(faults, strict.Fault{Field: field, Rule: rule, Message: message})
	}
	hasNUL := func(text string) bool { return strings.Contains(text, "\x00") }
	if len(c.Command) == 0 || c.Command[0] == "" || slices.ContainsFunc(c.Command, hasNUL) {
		add("command", "required", "must name a program, and have no NUL characters")
	}
	if hasNUL(c.WorkingDir) {
		add("working_dir", "pattern", "must have no NUL characters")
	}
	size := len(c.WorkingDir) + len(c.Command)
	for _, word := range c.Command {
		size += len(word)
	}
	for name, value := range c.Env {
		size += len(name) + len(value) + 2
		if name == "" || strings.Contains(name, "=") || hasNUL(name+value) {
			add(strict.Key("env", name), "pattern", "must have a name without =, and no NUL characters")
		}
	}
	if size > MaxCommandBytes {
		add("command", strict.RuleSize, "has over 128 KiB with its variables; pass the rest as stdin, or in a file")
	}
	if _, err := c.Encoding.Decode(c.Stdin); err != nil {
		add("stdin", "pattern", "is not base64")
	}
	return faults
}

// Encoding is how JSON carries a command's input and output.
type Encoding string

// The encodings.
const (
	EncodingText   Encoding = "text" // output that is not UTF-8 becomes U+FFFD
	EncodingBase64 Encoding = "base64"
)

// Encode puts bytes in a string.
func (e Encoding) Encode(data []byte) string {
	if e == EncodingBase64 {
		return base64.StdEncoding.EncodeToString(data)
	}
	return strings.ToValidUTF8(string(data), "\uFFFD")
}

// Decode takes bytes from a string.
func (e Encoding) Decode(text string) ([]byte, error) {
	if e == EncodingBase64 {
		return base64.StdEncoding.DecodeString(text)
	}
	return []byte(text), nil
}

// KillReason says what killed a command.
type KillReason string

// What kills a command.
const (
	KilledByMemory  KillReason = "memory"  // the container passed its memory limit
	KilledByTimeout KillReason = "timeout" // its timeout_seconds passed
	KilledByStop    KillReason = "stop"    // its container stopped
	KilledByRequest KillReason = "request" // a caller had it killed
	KilledAsLost    KillReason = "lost"    // something in the container killed the process that had started it
)

// CommandStatus describes a process that runs in a container, or has run there.
type CommandStatus struct {
	ID string `json:"id"`
	// PID is its process id, as its container numbers it.
	PID int `json:"pid"`
	// Command is the program and its arguments, cut after 4 KiB.
	Command    []string  `json:"command"`
	Container  string    `json:"container"`
	User       string    `json:"user,omitzero"`
	WorkingDir string    `json:"working_dir,omitzero"`
	Tag        string    `json:"tag,omitzero"`
	Terminal   bool      `json:"terminal,omitzero"`
	Background bool      `json:"background,omitzero"`
	StartedAt  time.Time `json:"started_at"`
	EndedAt    time.Time `json:"ended_at,omitzero"`
	// ExitCode is left out while it runs. It is 128 plus the number of a fatal signal.
	ExitCode *int `json:"exit_code,omitzero"`
	// Killed is left out unless one of these reasons ended it.
	Killed KillReason `json:"killed,omitzero"`
	// OutputOffset is how many bytes of output, of both streams together, came before those that this answer or stream has.
	OutputOffset int64 `json:"output_offset,omitzero"`
}

// CommandOutput is a command with what it has written.
type CommandOutput struct {
	CommandStatus
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Truncated means that it has written more than this.
	Truncated bool `json:"truncated,omitzero"`
}

// Commands lists a pod's running commands and its last ended background ones, oldest first.
type Commands struct {
	Commands []CommandStatus `json:"commands"`
}

// CommandInput is more standard input.
type CommandInput struct {
	Stdin string `json:"stdin,omitzero" jsonschema:"minLength=0"`
	// Encoding is that of stdin. Default: text.
	Encoding Encoding `json:"encoding,omitzero"`
	// Close ends the input after stdin.
	Close bool `json:"close,omitzero"`
}

// Check lists what the schema cannot state.
func (i *CommandInput) Check() []strict.Fault {
	if _, err := i.Encoding.Decode(i.Stdin); err != nil {
		return []strict.Fault{{Field: "stdin", Rule: "pattern", Message: "is not base64"}}
	}
	return nil
}

// CommandSignal is a signal for a command's process group.
type CommandSignal struct {
	// Signal is a name, such as SIGTERM.
	Signal string `json:"signal" jsonschema:"maxLength=16"`
}

// Check lists what the schema cannot state.
func (s *CommandSignal) Check() []strict.Fault {
	if spec.SignalNumber(s.Signal) == 0 {
		return []strict.Fault{{Field: "signal", Rule: "enum", Message: "must name a signal of Linux, such as SIGTERM"}}
	}
	return nil
}

const (
	commandsPath = unitPath + "/commands"
	commandPath  = commandsPath + "/{id}"
)

// The routes of commands.
var (
	RunCommand = route[NewCommand, CommandOutput]("runCommand", post, commandsPath, 200,
		"Run a command to its end, or start it in the background.")
	StreamCommand = route[None, Stream]("streamCommand", get, commandsPath+"/stream", 101,
		"Run the command that the first message describes, with its input and output as streams.")
	ListCommands = route[None, Commands]("listCommands", get, commandsPath, 200,
		"List running commands, and the last background ones that have ended.")
	GetCommand = route[None, CommandOutput]("getCommand", get, commandPath, 200, "Get a background command, with its kept output.",
		Parameter{"wait", "If true, answer once it has ended."},
		Parameter{"encoding", "That of the output: text, which is the default, or base64."})
	AttachCommand = route[None, Stream]("attachCommand", get, commandPath+"/attach", 101,
		"Follow a background command's output, and feed its input.",
		Parameter{"offset", "Leave out this many bytes of output, of both streams together, or with -1 all so far. Default: 0."})
	FeedCommand   = route[CommandInput, None]("feedCommand", post, commandPath+"/input", 204, "Add to a command's input, or end it.")
	ResizeCommand = route[TerminalSize, None]("resizeCommand", post, commandPath+"/resize", 204, "Change the size of a command's terminal.")
	SignalCommand = route[CommandSignal, None]("signalCommand", post, commandPath+"/signal", 204, "Signal a command's process group.")
	KillCommand   = route[None, None]("killCommand", del, commandPath, 204, "Kill a command, with all that it has started.")
)
