package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/portal"
	"github.com/zero/zero/agent/routes"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/network/mesh"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

const (
	// savePause spaces the saving of what control has said, which costs as much as there is of it.
	savePause = 500 * time.Millisecond
	// controlGrace is how long a new agent waits for control's word, before it falls back on a saved one that may be older than the
	// kernel's.
	controlGrace = time.Second
	sshPort      = 22
	// networkFormat is the version of savedNetwork.
	networkFormat = 1
)

// savedNetwork lets a new agent keep the network up while control is away. It lasts until a reboot.
type savedNetwork struct {
	Format   int           `json:"format"`
	Node     link.Node     `json:"node"`
	Snapshot *link.Network `json:"snapshot"`
}

func networkFile(layout host.Layout) string { return layout.Volatile("network.json") }

// network is the agent's end of the node's routes.
type network struct {
	*routes.Routes
	unsaved chan struct{}
	// told is spent by the first snapshot, control's or the saved one.
	told sync.Once
}

// resumeNetwork opens the network as an earlier agent left it, if one did. It gives what starts it, once the pods are adopted.
func (n *node) resumeNetwork(ctx context.Context) (start func(), _ error) {
	saved, err := fsutil.ReadStored[savedNetwork](networkFile(n.machine.Layout), networkFormat)
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil
	} else if err != nil {
		return nil, err
	}
	if err := n.openNetwork(ctx, saved.Node); err != nil {
		return nil, err
	}
	return func() {
		n.runNetwork(ctx, saved.Node)
		n.goRun(func() {
			if saved.Snapshot != nil && (n.machine.Control == nil || loop.Sleep(ctx, controlGrace)) {
				n.network.Load().told.Do(func() { _ = n.machine.Routes.Update(*saved.Snapshot) }) // it was accepted before
			}
		})
	}, nil
}

func (n *node) openNetwork(ctx context.Context, self link.Node) (err error) {
	m, control := n.machine, new(url.URL)
	if m.Control != nil {
		control, _ = url.Parse(m.Control.URL())
	}
	own, controlAddress := host.Addresses(ctx, control.Hostname())
	own = cmp.Or(n.config.MeshAddress, own)
	public := own
	if own.IsLoopback() { // where no public port is open
		public = podnet.Gateway(self.Subnet)
	}
	controlPort, _ := strconv.Atoi(control.Port())
	reserved := []link.Port{{Protocol: spec.TCP, Number: sshPort}, {Protocol: spec.TCP, Number: link.GrantPort}}
	if controlAddress.IsLoopback() || controlAddress == own {
		reserved = append(reserved, link.Port{Protocol: spec.TCP, Number: uint16(controlPort)})
	}
	m.PublicAddress = cmp.Or(n.config.PublicAddress, public)
	m.Routes, err = routes.New(routes.Config{
		Node: self.Name, Firewall: nft.Config{Ranges: self.Ranges, Subnet: self.Subnet, RunDir: m.Layout.Run,
			NodePorts: []uint16{portal.Port}},
		// A new key after a reboot has peers drop their sessions, into which they would go on sending.
		KeyFile: m.Layout.Volatile("wireguard.key"), Endpoint: netip.AddrPortFrom(own, mesh.DefaultPort),
		PublicAddress: m.PublicAddress, Reserved: reserved, Keeper: m.Keeper,
	})
	if err != nil {
		return err
	}
	// Other nodes are likely to lie the way that control does.
	m.MTU = min(mesh.MTU(), mesh.MTU(link.Peer{Endpoint: netip.AddrPortFrom(controlAddress, 0)}))
	n.network.Store(&network{Routes: m.Routes, unsaved: make(chan struct{}, 1)})
	return nil
}

func (n *node) runNetwork(ctx context.Context, self link.Node) {
	r := n.network.Load()
	n.link.ReportNetwork(r.Report)
	n.goRun(func() { r.Run(ctx) })
	n.goRun(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-r.Changed():
				n.link.ReportNetwork(r.Report)
			}
		}
	})
	n.goRun(func() {
		for loop.Sleep(ctx, time.Second) {
			refusals, _ := n.machine.Keeper.Refusals(ctx) // none came in time
			r.NamesRefused(refusals)
		}
	})
	n.goRun(func() {
		for loop.Sleep(ctx, savePause) {
			select {
			case <-ctx.Done():
			case <-r.unsaved:
				if err := n.saveNetwork(self); err != nil {
					slog.Warn("cannot save the node's network", "error", err)
				}
			}
		}
	})
}

func (n *node) saveNetwork(self link.Node) error {
	data, err := json.Marshal(savedNetwork{networkFormat, self, n.machine.Routes.Snapshot()})
	if err != nil {
		return err
	}
	return fsutil.Write(networkFile(n.machine.Layout), data, 0o600)
}

// updateNetwork takes control's word on the network. The first brings the network up.
func (n *node) updateNetwork(ctx context.Context, update *link.Network) error {
	first := n.network.Load() == nil
	if first {
		err := n.openNetwork(ctx, n.self)
		if err == nil {
			err = n.saveNetwork(n.self)
		}
		if err != nil {
			n.tasks.Go(func() error { return err }) // the agent cannot work, and the next one starts afresh
			return err
		}
		n.runNetwork(ctx, n.self)
	}
	r := n.network.Load()
	r.told.Do(func() {})
	if err := r.Update(*update); err != nil {
		return err
	}
	loop.Wake(r.unsaved)
	if first {
		// No pod's link may exist before the firewall does. A failure is reported, and holds each pod's start back.
		_ = r.Sync(ctx)
	}
	return nil
}

// removeNetwork takes the network off the machine, unless it was never this node's.
func removeNetwork(layout host.Layout) error {
	if _, err := os.Stat(networkFile(layout)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return routes.Remove(layout.Run)
}
