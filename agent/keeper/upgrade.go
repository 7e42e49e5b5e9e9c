package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/network/dns"
	"github.com/zero/zero/network/egress"
	"github.com/zero/zero/runtime/process"
)

const (
	upgradePath = "/v1/upgrade"
	// handOverVariable names the file of a handOver.
	handOverVariable = "ZERO_KEEPER_HAND_OVER"
)

// handOver is what a keeper leaves to the program that takes its process over. Names has a version.
type handOver struct {
	Names dns.State `json:"names"`
	// Sockets are the descriptors on which queries have gone on arriving.
	Sockets []int `json:"sockets"`
	// LookUps are by pod id.
	LookUps map[string][]egress.LookUp `json:"look_ups,omitempty"`
}

// Upgrade returns once the keeper runs what is now in its program's file, or says why it cannot.
func (c *Client) Upgrade(ctx context.Context) error {
	// A keeper that upgrades never answers. The call is made again, and its successor does.
	_, err := c.call(ctx, http.MethodPost, upgradePath, nil)
	return err
}

// upgrade executes the new program in this process, so DNS's sockets never close. Output waits in its FIFOs meanwhile.
func (k *keeper) upgrade(n *network) error {
	program, err := os.Executable()
	if err != nil || !process.Outdated(os.Getpid(), program) {
		return err
	}
	if n.mesh.Running() {
		return errors.New("it carries the mesh, whose sessions cannot be handed over, so it stays as it is until the next boot")
	}
	if n.relay.HasConnections() {
		return errors.New("it carries connections through grants, which cannot be handed over; restart the agent when none is open")
	}
	if n.holder.HasConnections() {
		return errors.New("it carries connections that woke a service, which cannot be handed over; restart the agent when none is open")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	next := handOver{Names: n.names.State()}
	next.Sockets, err = n.names.Release()
	if err != nil {
		return err
	}
	next.LookUps = n.names.Egress.LookUps()
	for _, capture := range k.captures {
		capture.Suspend()
	}
	file := filepath.Join(string(k.dir), "keeper.json")
	data, err := json.Marshal(next)
	if err == nil {
		err = fsutil.Write(file, data, 0o600)
	}
	if err == nil {
		err = unix.Exec(program, os.Args, slices.Concat(os.Environ(), []string{handOverVariable + "=" + file}))
	}
	slog.Error("cannot execute the new program; exiting, so that the agent starts it", "error", err)
	os.Exit(1)
	return nil
}

// takeOver goes on answering as the keeper before this one did. If it cannot, DNS starts again with the agent's next update.
func (n *network) takeOver() error {
	file := os.Getenv(handOverVariable)
	if file == "" {
		return nil
	}
	defer os.Remove(file)
	var last handOver
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &last)
	}
	err = errors.Join(err, os.Unsetenv(handOverVariable))
	if err != nil {
		return fmt.Errorf("reading %s: %w", file, err)
	}
	if len(last.Sockets) == 0 {
		return nil
	}
	if err := n.names.Inherit(last.Names.Listen, last.Sockets); err != nil {
		return err
	}
	err = n.apply(last.Names)
	n.names.Egress.Restore(last.LookUps)
	return err
}
