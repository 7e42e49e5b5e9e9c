// Package agent runs the pods that control assigns to one node.
package agent

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"time"

	"github.com/zero/zero/agent/bridge"
	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/proxy"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/mirrors"
)

// Config describes a node.
type Config struct {
	// Dir holds all that the node keeps.
	Dir     string
	Version string
	// Name and JoinToken are needed until the node has joined.
	Name, JoinToken string
	// OCIRuntime is the path of runc or crun. Empty means the faster one that works.
	OCIRuntime string
	// HostPaths are those that daemons may mount.
	HostPaths        []string
	KeepUnusedImages time.Duration
	Mirrors          mirrors.Mirrors
	// Labels are the node's first, given when it joins.
	Labels map[string]string
	// MeshAddress is where other nodes reach it, and PublicAddress where clients do. Default: its address towards control.
	MeshAddress, PublicAddress netip.Addr
	// ControlPort is the TCP port of a control that is installed on the same machine, if there is one.
	ControlPort uint16
	// PortRange holds the public ports that its units may lease.
	PortRange api.PortRange
	// TrustedProxies are the clients whose forwarding headers the proxy believes.
	TrustedProxies []netip.Prefix

	// Service keeps containerd, the keeper and the proxy out of the agent's cgroup, which a service manager empties at each stop.
	Service bool
	// Serving, if set, runs from when the pods are adopted until its context ends. Health blocks while the agent makes no progress.
	Serving func(ctx context.Context, health func() string, metrics http.Handler)
}

// Run serves control until the context ends. The pods, containerd, the keeper and the proxy go on after it.
func Run(ctx context.Context, config Config) error {
	m, err := lockMachine(config)
	if err != nil {
		return err
	}
	defer m.lock.Close()
	member, err := config.identity(ctx, m.layout)
	if err != nil {
		return err
	}
	controlFile, err := member.OpenControlFile(m.layout.Stored("control"))
	if err != nil {
		return err
	}
	defer controlFile.Close()
	return m.runNode(ctx, member.Control, func(ctx context.Context, n *node) error {
		n.upgradeContainerd(ctx)
		n.serveHealth(ctx)
		facts := n.facts()
		n.link.ReportHost(facts)
		n.goRun(func() { n.maintain(ctx, facts) })
		n.goRun(func() { n.history.Run(ctx, n.ownsLogDir) })
		n.goRun(func() { n.writeAccessLogs(ctx) })
		n.goRun(func() { member.Renew(ctx) })
		n.goRun(func() { n.runtime.RelayOOMEvents(ctx) })
		n.link.Run(ctx, member.Control, controlFile, func(update link.Update) error { return n.apply(ctx, update) })
		return nil
	})
}

// Shutdown stops the pods of a node that has no agent, and removes all that it holds but its directory.
func Shutdown(ctx context.Context, config Config) error {
	m, err := lockMachine(config)
	if err != nil {
		return err
	}
	defer m.lock.Close()
	layout := m.layout
	if layout.HasRunPods() {
		err := m.runNode(ctx, nil, func(ctx context.Context, n *node) error { return n.stopPods(ctx) })
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
	}
	proxy.Stop(layout)
	bridge.Stop(layout)
	for _, daemon := range []host.Daemon{containerdDaemon(layout), keeperDaemon(layout)} {
		daemon.Stop()
	}
	if err := removeNetwork(layout); err != nil {
		return err
	}
	return errors.Join(containers.RemoveCgroup(ctx, layout.DaemonCgroup()), layout.TearDown())
}

func (n *node) stopPods(ctx context.Context) error {
	workers := n.all()
	for _, w := range workers {
		w.Stop("node_shutdown")
	}
	for _, w := range workers {
		select {
		case <-w.Ended():
		case <-ctx.Done():
			return nil
		}
	}
	return errors.Join(n.sweep(ctx), n.runtime.RemoveCgroupParent(ctx))
}
