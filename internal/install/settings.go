// Package install makes Zero a part of a machine, as systemd services, and takes it off again. Every step is safe to repeat.
package install

import (
	"errors"
	"io/fs"
	"net"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/stored"
)

// Where an installed Zero keeps things.
const (
	StateDir   = "/var/lib/zero"
	ControlDir = StateDir + "/control"
	NodeDir    = StateDir + "/node"

	settingsFile = StateDir + "/install.json"
)

// settingsMigrations are those of install.json.
var settingsMigrations stored.Migrations

// Settings are what the machine was installed with. They last as long as its data does.
type Settings struct {
	Format int `json:"format"`
	// Control is set if the machine runs control, beside its agent.
	Control bool `json:"control"`
	// ControlFlags and AgentFlags each have the form --NAME=VALUE.
	ControlFlags []string `json:"control_flags"`
	AgentFlags   []string `json:"agent_flags"`
	// LowPort is set if control listens on a port below 1024. The last release needs it, should the machine go back to that.
	LowPort  bool     `json:"low_port,omitzero"`
	Outbound Outbound `json:"outbound,omitzero"`
}

// Load reads the settings. They are nil on a machine that has none.
func Load() (*Settings, error) {
	s, err := stored.ReadJSON[Settings](settingsFile, settingsMigrations)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if errors.Is(err, fs.ErrPermission) {
		return nil, errors.New("only root may read how this machine was installed: run this with sudo")
	}
	return s, err
}

// Save keeps the settings.
func (s Settings) Save() error {
	s.Format = settingsMigrations.Format()
	data, err := json.Marshal(s, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return fsutil.WriteDurably(settingsFile, append(data, '\n'), 0o600)
}

// ControlPort is the port on which the machine's control listens, or zero if it has none.
func (s Settings) ControlPort() uint16 {
	for _, flag := range s.ControlFlags {
		if address, ok := strings.CutPrefix(flag, "--listen="); ok {
			_, text, _ := net.SplitHostPort(address) // it was checked before it was saved
			port, _ := strconv.ParseUint(text, 10, 16)
			return uint16(port)
		}
	}
	return 0
}
