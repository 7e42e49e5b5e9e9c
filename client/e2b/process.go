package e2b

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

func (s sandbox) serveProcess(c *rpc, method string) {
	switch method {
	case "Start":
		streaming(c, s.startProcess)
	case "Connect":
		streaming(c, s.attach)
	case "List":
		unary(c, s.listProcesses)
	case "SendInput", "CloseStdin", "SendSignal", "Update":
		unary(c, func(ctx context.Context, request processRequest) (empty, error) {
			return empty{}, s.steer(ctx, method, request)
		})
	default:
		c.finish(unserved("Process."+method, ""))
	}
}

type processConfig struct {
	Program    string            `json:"cmd"`
	Arguments  []string          `json:"args"`
	Variables  map[string]string `json:"envs"`
	WorkingDir string            `json:"cwd,omitzero"`
}

type terminal struct {
	Size struct {
		Columns int `json:"cols"`
		Rows    int `json:"rows"`
	} `json:"size"`
}

type startRequest struct {
	Process  processConfig `json:"process"`
	Terminal *terminal     `json:"pty"`
	Tag      string        `json:"tag"`
	// Stdin is left out by older SDKs, whose commands all have input.
	Stdin *bool `json:"stdin"`
}

// startProcess makes every command a background one, since in E2B each outlives its caller. Only the call's timeout kills it.
func (s sandbox) startProcess(c *rpc, request startRequest) error {
	command := api.NewCommand{
		Command: append([]string{request.Process.Program}, request.Process.Arguments...), User: c.user(),
		WorkingDir: request.Process.WorkingDir, Tag: request.Tag, Background: true, KeepStdinOpen: request.Stdin == nil || *request.Stdin,
		Env: map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": s.id, "E2B_TEMPLATE_ID": s.template},
	}
	maps.Copy(command.Env, request.Process.Variables)
	if request.Terminal != nil {
		command.Terminal, command.KeepStdinOpen = new(api.TerminalSize(request.Terminal.Size)), true
	}
	if text := c.Header.Get("Connect-Timeout-Ms"); text != "" {
		milliseconds, err := strconv.ParseUint(text, 10, 40)
		if err != nil {
			return api.Errorf(api.Invalid, "Connect-Timeout-Ms must be a number of milliseconds, not %.20q", text)
		}
		command.TimeoutSeconds = int(min((milliseconds+999)/1000, api.MaxCommandSeconds))
	}
	process, err := s.unit().Start(c.Context(), command)
	if err != nil {
		return err
	}
	return s.relay(c, process)
}

// processRequest has the fields of all the calls on a process that runs.
type processRequest struct {
	Process struct {
		PID int    `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
	Input struct {
		Stdin    []byte `json:"stdin"`
		Terminal []byte `json:"pty"`
	} `json:"input"`
	Signal   string    `json:"signal"`
	Terminal *terminal `json:"pty"`
}

func (s sandbox) processes(ctx context.Context) ([]api.CommandStatus, error) {
	commands, err := s.unit().Commands(ctx)
	return slices.DeleteFunc(commands, func(c api.CommandStatus) bool { return c.ExitCode != nil || !c.Background }), err
}

// find gives the id of the command that a request names.
func (s sandbox) find(ctx context.Context, request processRequest) (string, error) {
	commands, err := s.processes(ctx)
	if err != nil {
		return "", err
	}
	wanted := request.Process
	for _, command := range commands {
		if wanted.Tag == "" && command.PID == wanted.PID || wanted.Tag != "" && command.Tag == wanted.Tag {
			return command.ID, nil
		}
	}
	if wanted.Tag != "" {
		return "", api.Errorf(api.NotFound, "no command with the tag %.80q is running", wanted.Tag)
	}
	return "", api.Errorf(api.NotFound, "no command with the pid %d is running", wanted.PID)
}

func (s sandbox) attach(c *rpc, request processRequest) error {
	id, err := s.find(c.Context(), request)
	if err != nil {
		return err
	}
	process, err := s.unit().Attach(c.Context(), id, client.FromNow)
	if err != nil {
		return err
	}
	return s.relay(c, process)
}

func (s sandbox) steer(ctx context.Context, method string, request processRequest) error {
	id, err := s.find(ctx, request)
	switch {
	case err != nil:
		return err
	case method == "SendInput":
		return s.unit().Feed(ctx, id, append(request.Input.Stdin, request.Input.Terminal...))
	case method == "CloseStdin":
		return s.unit().CloseStdin(ctx, id)
	case method == "Update" && request.Terminal == nil:
		return nil
	case method == "Update":
		return s.unit().Resize(ctx, id, api.TerminalSize(request.Terminal.Size))
	case request.Signal == "SIGNAL_SIGKILL":
		return s.unit().Kill(ctx, id)
	case request.Signal == "SIGNAL_SIGTERM":
		return s.unit().Signal(ctx, id, "SIGTERM")
	}
	return api.Errorf(api.Invalid, "the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL, not %.40q", request.Signal)
}

type processInfo struct {
	Config processConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitzero"`
}

type processList struct {
	Processes []processInfo `json:"processes"`
}

func (s sandbox) listProcesses(ctx context.Context, _ empty) (list processList, _ error) {
	commands, err := s.processes(ctx)
	for _, command := range commands {
		info := processInfo{Config: processConfig{WorkingDir: command.WorkingDir}, PID: command.PID, Tag: command.Tag}
		if len(command.Command) > 0 {
			info.Config.Program, info.Config.Arguments = command.Command[0], command.Command[1:]
		}
		list.Processes = append(list.Processes, info)
	}
	return list, err
}
