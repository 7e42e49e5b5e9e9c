// Package agent runs the pods that control assigns to one node.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/journal"
	"github.com/zero/zero/agent/keeper"
	"github.com/zero/zero/agent/storage"
	"github.com/zero/zero/agent/uplink"
	"github.com/zero/zero/agent/worker"
	"github.com/zero/zero/contract/signals"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/runtime/containers"
	"github.com/zero/zero/runtime/images"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/volumes/disk"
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
	// Labels are the node's first, given when it joins.
	Labels map[string]string
	// MeshAddress is where other nodes reach it, and PublicAddress where clients do. Default: its address towards control.
	MeshAddress, PublicAddress netip.Addr
	// PortRange holds the public ports that its units may lease.
	PortRange api.PortRange

	// Service keeps containerd and the keeper out of the agent's cgroup, which a service manager empties at each stop.
	Service bool
	// Serving, if set, runs from when the pods are adopted until its context ends. Health blocks while the agent makes no progress.
	Serving func(ctx context.Context, health func() string, metrics http.Handler)
}

// node is a running agent.
type node struct {
	config     Config
	tools      host.Tools
	ociRuntime string
	machine    *worker.Machine
	link       *uplink.Link
	// tasks owns every goroutine of the node.
	tasks *errgroup.Group
	// network is nil until control has given the node its addresses.
	network atomic.Pointer[network]
	// self belongs to the goroutine that applies updates.
	self link.Node

	mu      sync.Mutex
	workers map[string]*worker.Worker
}

// Run serves control until the context ends. The pods, containerd and the keeper go on after it.
func Run(ctx context.Context, config Config) error {
	n, lock, err := claim(config)
	if err != nil {
		return err
	}
	defer lock.Close()
	m := n.machine
	identity, err := config.identity(ctx, m.Layout)
	if err != nil {
		return err
	}
	m.Control = identity.Control
	n.link.Memory, err = identity.OpenMemory(m.Layout.Stored("control"))
	if err != nil {
		return err
	}
	defer n.link.Memory.Close()
	return n.resume(ctx, func(ctx context.Context) error {
		n.upgradeContainerd(ctx)
		n.announce(ctx)
		facts := n.facts()
		n.link.ReportHost(facts)
		n.tasks.Go(func() error { return n.tend(ctx, facts) })
		n.goRun(func() { identity.Renew(ctx) })
		n.link.Run(ctx, m.Control, func(update link.Update) error { return n.apply(ctx, update) })
		return nil
	})
}

// Shutdown stops the pods of a node that has no agent, and removes all that it holds but its directory.
func Shutdown(ctx context.Context, config Config) error {
	n, lock, err := claim(config)
	if err != nil {
		return err
	}
	defer lock.Close()
	layout := n.machine.Layout
	if layout.HasRunPods() {
		if err := errors.Join(n.resume(ctx, n.stopPods), context.Cause(ctx)); err != nil {
			return err
		}
	}
	for _, daemon := range n.daemons() {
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
	return errors.Join(n.sweep(ctx), n.machine.Runtime.RemoveCgroupParent(ctx))
}

// claim checks the machine, and makes this process the node's only agent until the lock is closed.
func claim(config Config) (_ *node, lock io.Closer, _ error) {
	tools, err := host.Check(config.OCIRuntime)
	if err != nil {
		return nil, nil, err
	}
	layout, err := host.NewLayout(config.Dir)
	if err != nil {
		return nil, nil, err
	}
	if err := layout.CheckShipped(); err != nil {
		return nil, nil, err
	}
	n := &node{config: config, tools: tools, link: uplink.New(), workers: map[string]*worker.Worker{}}
	n.machine = &worker.Machine{
		Layout: layout, AgentVersion: config.Version, HostPaths: config.HostPaths, Report: n.link.ReportPod,
		Journal: journal.Journal{Memory: layout.Volatile(host.Journal), Disk: layout.Stored(host.Journal)},
		Disks:   disk.NewTemporaries(layout.Dir, tools.Mkfs),
		Keeper:  keeper.NewClient(keeper.Dir(layout.Run)),
	}
	lock, err = layout.Lock()
	return n, lock, err
}

// resume brings the node up from whatever state it was left in, and keeps it so while some work is done.
func (n *node) resume(ctx context.Context, work func(context.Context) error) error {
	if err := n.setUpHost(ctx); err != nil {
		return err
	}
	defer n.machine.Signals.Close()
	defer n.machine.Portal.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	n.tasks, ctx = errgroup.WithContext(ctx)
	for _, daemon := range n.daemons() {
		if n.config.Service {
			daemon.Cgroup = n.machine.Layout.DaemonCgroup()
		}
		n.tasks.Go(func() error { return daemon.Keep(ctx) })
	}
	n.tasks.Go(func() error {
		defer cancel()
		if err := n.adoptAnd(ctx, work); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return n.tasks.Wait()
}

func (n *node) goRun(task func()) {
	n.tasks.Go(func() error {
		task()
		return nil
	})
}

func (n *node) facts() api.Host {
	facts := n.machine.Layout.Facts(n.config.Version, n.ociRuntime)
	facts.PortRange = n.config.PortRange
	return facts
}

func containerdOf(layout host.Layout) containers.Daemon {
	return containers.Daemon{Root: layout.Stored(host.Containerd), State: layout.Volatile(host.Containerd)}
}

func containerdDaemon(layout host.Layout) host.Daemon {
	containerd := layout.Daemon("containerd", layout.Shipped("containerd"), "--config", layout.Volatile("containerd.toml"))
	containerd.OwnMounts = true
	return containerd
}

func (n *node) daemons() []host.Daemon {
	layout := n.machine.Layout
	keeper := layout.Daemon("keeper", layout.Self, "keeper", layout.Run)
	keeper.Started = func() {
		if network := n.network.Load(); network != nil {
			network.KeeperRestarted()
		}
	}
	return []host.Daemon{containerdDaemon(layout), keeper}
}

func (n *node) setUpHost(ctx context.Context) (err error) {
	m, layout := n.machine, n.machine.Layout
	if err := layout.SetUp(); err != nil {
		return err
	}
	m.Storage, err = storage.Open(layout, n.tools.Tools, n.link.ReportStorage)
	if err != nil {
		return err
	}
	host.RaiseLimits()
	m.FirstID, err = layout.ClaimIDs()
	if err != nil {
		return err
	}
	n.ociRuntime, err = layout.Rehearse(ctx, n.tools.OCIRuntimes, m.FirstID)
	if err != nil {
		return err
	}
	if err := fsutil.Write(layout.Volatile("containerd.toml"), []byte(containerdOf(layout).Config()), 0o600); err != nil {
		return err
	}
	m.Signals, err = signals.NewWatcher()
	return err
}

// adoptAnd connects to containerd, adopts the journal's pods, and then does the work.
func (n *node) adoptAnd(ctx context.Context, work func(context.Context) error) error {
	m, daemon := n.machine, containerdOf(n.machine.Layout)
	client, err := daemon.Connect(ctx)
	if err != nil {
		return fmt.Errorf("connecting to containerd: %w", err)
	}
	defer client.Close()
	m.Runtime, err = containers.New(ctx, client, daemon, m.Disks, n.ociRuntime, m.Layout.Cgroup)
	if err != nil {
		return err
	}
	m.Images, err = images.NewStore(client, m.Layout.Volatile("image-mounts"))
	if err != nil {
		return err
	}
	m.ResumeSlots(m.Layout.Stored("slots"))
	entries, err := m.Journal.Load()
	if err != nil {
		return err
	}
	if err := m.Keeper.Upgrade(ctx); err != nil {
		slog.Warn("the keeper is not upgraded", "error", err)
	}
	startNetwork, err := n.resumeNetwork(ctx)
	if err != nil {
		return err
	}
	for id, entry := range entries {
		n.start(ctx, id, worker.Adopt(m, *entry))
	}
	startNetwork()
	return work(ctx)
}
