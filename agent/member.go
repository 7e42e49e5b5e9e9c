package agent

import (
	"bytes"
	"context"
	"errors"
	"os"

	"github.com/zero/zero/agent/host"
	uplink "github.com/zero/zero/agent/link"
	"github.com/zero/zero/volumes/files"
)

// Join makes the node a member ahead of its agent, so that no service needs the token. It reports whether anything changed.
func Join(ctx context.Context, config Config) (changed bool, _ error) {
	layout, err := host.NewLayout(config.Dir)
	if err != nil {
		return false, err
	}
	file := layout.Stored("identity.json")
	before, _ := os.ReadFile(file)
	_, err = uplink.Open(ctx, file, config.Name, config.JoinToken)
	after, _ := os.ReadFile(file)
	return !bytes.Equal(before, after), err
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
	err = errors.Join(files.Remove(layout.Stored(host.Containerd)), files.Remove(layout.Stored(host.Logs)))
	for _, daemon := range daemons(layout) {
		err = errors.Join(err, files.Remove(daemon.Log), files.Remove(daemon.Log+".1"))
	}
	return err
}
