// Package dev runs a whole cluster on one machine, in the foreground.
package dev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/zero/zero/agent"
	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/client"
	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/service"
	"github.com/zero/zero/schemas/api"
)

// dev is a whole cluster on one machine. Control and the agent are processes of their own, as they would be on two.
type dev struct {
	dir                     string
	control                 control.Config
	node                    agent.Config
	clusterFlags, nodeFlags *pflag.FlagSet
}

// Command is zero dev.
func Command() *cobra.Command {
	d := &dev{node: agent.Config{Version: cli.Version}}
	d.clusterFlags, d.nodeFlags = service.ClusterFlags(&d.control), service.NodeFlags(&d.node)
	d.clusterFlags.AddFlag(cli.StoreFlags(new(string), new(string), new(string)).Lookup("store"))
	cmd := &cobra.Command{
		Use: "dev", Short: "Run control and one node in the foreground, until Ctrl-C", Args: cobra.NoArgs,
		Example: "  sudo zero dev\n  sudo zero dev --dir /srv/zero",
		RunE:    func(cmd *cobra.Command, _ []string) error { return d.run(cmd.Context()) },
	}
	cmd.Flags().StringVar(&d.dir, "dir", ".zero", "the `DIR` of all that it keeps, and of client.json")
	cmd.Flags().AddFlagSet(d.clusterFlags)
	cmd.Flags().AddFlagSet(d.nodeFlags)
	return cmd
}

func (d *dev) run(ctx context.Context) error {
	if _, err := host.Check(d.node.OCIRuntime); err != nil {
		return err
	}
	if err := service.CheckHostPaths(d.node); err != nil {
		return err
	}
	if err := d.makeDir(); err != nil {
		return err
	}
	lock, err := fsutil.Lock(filepath.Join(d.dir, "lock"))
	if errors.Is(err, fsutil.ErrLocked) {
		return fmt.Errorf("another zero dev is using %s: stop it, or choose another --dir", d.dir)
	} else if err != nil {
		return err
	}
	defer lock.Close()
	d.control.Dir, d.node.Dir = filepath.Join(d.dir, "control"), filepath.Join(d.dir, "node")
	layout, err := host.NewLayout(d.node.Dir)
	if err != nil {
		return err
	}
	if err := errors.Join(layout.CheckShipped(), service.CheckSubnets(d.control)); err != nil {
		return err
	}
	// A closed terminal is Ctrl-C, and what cannot be printed after that must not cut the clean-up short.
	ctx, release := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGPIPE)
	defer release()

	adopting := layout.HasRunPods()
	if err := d.serve(ctx); err != nil {
		if !adopting { // a mistyped flag must not stop the pods that a killed zero dev left running
			_ = agent.Shutdown(ctx, d.node) // it fails for the same cause, or not at all
		}
		return err
	}
	fmt.Fprintln(os.Stderr, "Stopping the pods")
	interruptible, release := signal.NotifyContext(context.WithoutCancel(ctx), os.Interrupt)
	defer release()
	return agent.Shutdown(interruptible, d.node)
}

// makeDir refuses a folder in which another user could turn root's writes elsewhere.
func (d *dev) makeDir() (err error) {
	d.dir, err = filepath.Abs(d.dir)
	if err != nil {
		return err
	}
	syscall.Umask(0o022) // whoever ran sudo must reach client.json
	if err := os.MkdirAll(d.dir, 0o755); err != nil {
		return err
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(d.dir, &stat); err != nil {
		return err
	}
	if stat.Mode&0o002 != 0 || stat.Uid != 0 && int(stat.Uid) != invoker().UID {
		return fmt.Errorf("other users can write to %s: choose a --dir of your own", d.dir)
	}
	return nil
}

// invoker is who ran sudo, or root.
func invoker() (owner fsutil.Owner) {
	owner.UID, _ = strconv.Atoi(os.Getenv("SUDO_UID"))
	owner.GID, _ = strconv.Atoi(os.Getenv("SUDO_GID"))
	return owner
}

// serve runs control and the agent until the context ends. An error means that one of them did not start.
func (d *dev) serve(ctx context.Context) error {
	clientFile := filepath.Join(d.dir, control.ClientFile)
	_ = os.Remove(clientFile) // a killed zero dev leaves one
	defer os.Remove(clientFile)

	controlService := supervise(nil, "control",
		slices.Concat([]string{"--dir", d.control.Dir, "--listen", "127.0.0.1:0"}, service.GivenFlags(d.clusterFlags)))
	defer controlService.stop()
	var config []byte
	var cluster *client.Client
	var join api.JoinToken
	err := controlService.await(ctx, func() (err error) {
		config, cluster, err = service.OpenClient(filepath.Join(d.control.Dir, control.ClientFile))
		if err == nil {
			join, err = client.Call(ctx, cluster, api.CreateJoinToken, client.At(), api.NewJoinToken{TTLSeconds: 600})
		}
		return err
	})
	if err != nil || ctx.Err() != nil {
		return err
	}

	agentService := supervise([]string{service.JoinVariable + "=" + join.Token}, "agent",
		slices.Concat([]string{"--dir", d.node.Dir, "--name", "dev"}, service.GivenFlags(d.nodeFlags)))
	defer agentService.stop()
	err = agentService.await(ctx, func() error {
		nodes, err := client.Get(ctx, cluster, api.ListNodes, client.At())
		if err == nil && !slices.ContainsFunc(nodes.Nodes, func(node api.Node) bool { return node.Connected }) {
			err = errors.New("the node is not connected")
		}
		return err
	})
	if err != nil || ctx.Err() != nil {
		return err
	}
	cluster.HTTP().CloseIdleConnections()

	if err := publish(clientFile, config); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Zero is running at %s. To use it from another folder, set ZERO_CONFIG to %s\n", cluster.URL(), clientFile)
	<-ctx.Done()
	return nil
}

// publish writes a file for whoever ran sudo. It appears whole.
func publish(path string, content []byte) error {
	staged := path + ".new"
	if err := fsutil.Remove(staged); err != nil {
		return err
	}
	if err := fsutil.Create(staged, content, 0o600, invoker()); err != nil {
		return err
	}
	return os.Rename(staged, path)
}
