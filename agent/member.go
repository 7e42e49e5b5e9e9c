package agent

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/uplink"
	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

const identityFile = "identity.json"

func (c Config) identity(ctx context.Context, layout host.Layout) (*uplink.Member, error) {
	return uplink.Open(ctx, layout.Stored(identityFile), c.JoinToken, link.Join{Name: c.Name, Labels: c.Labels, Version: c.Version})
}

// Join makes the node a member ahead of its agent, so that no service needs the token, and undoes Leave.
// It reports whether the node's identity has changed.
func Join(ctx context.Context, config Config) (changed bool, _ error) {
	file := filepath.Join(config.Dir, identityFile)
	before, _ := os.ReadFile(file)
	_, err := callLeave(ctx, config, http.MethodDelete)
	after, _ := os.ReadFile(file)
	return !bytes.Equal(before, after), err
}

// Leave has control drain the node, and says how far that has come. One that never joined has nothing to drain.
func Leave(ctx context.Context, config Config) (link.Leaving, error) {
	if _, err := os.Stat(filepath.Join(config.Dir, identityFile)); errors.Is(err, fs.ErrNotExist) {
		return link.Leaving{}, nil
	}
	return callLeave(ctx, config, http.MethodPost)
}

func callLeave(ctx context.Context, config Config, method string) (link.Leaving, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, api.Errorf(api.Unavailable, "control does not answer"))
	defer cancel()
	layout, err := host.NewLayout(config.Dir)
	if err != nil {
		return link.Leaving{}, err
	}
	member, err := config.identity(ctx, layout)
	if err != nil {
		return link.Leaving{}, err
	}
	defer member.Control.HTTP().CloseIdleConnections()
	return client.Send[link.Leaving](ctx, member.Control, api.Endpoint{Method: method, Path: link.LeavePath}, client.At(), nil)
}

// Clear is Shutdown that also deletes images and logs. The node's identity, journal and volumes stay.
func Clear(ctx context.Context, config Config) error {
	layout, err := host.NewLayout(config.Dir)
	if err != nil {
		return err
	}
	// A node that has not run since the boot may lack what Shutdown checks for.
	if _, err := os.Stat(layout.Run); err == nil {
		if err := Shutdown(ctx, config); err != nil {
			return err
		}
	}
	return fsutil.RemoveEntries(layout.Dir, func(name string) bool {
		return name != host.Containerd && name != host.Logs && !strings.Contains(name, ".log")
	})
}
