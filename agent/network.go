package agent

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/portal"
	"github.com/zero/zero/agent/routes"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/internal/stored"
	"github.com/zero/zero/network/mesh"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/link"
)

const (
	// savePause spaces the saving of the network's snapshot, whose cost grows with the cluster.
	savePause = 500 * time.Millisecond
	// controlGrace is how long a new agent waits for control's snapshot, before it falls back on a saved one that may be older than the
	// kernel's.
	controlGrace = time.Second
)

// networkMigrations are those of savedNetwork.
var networkMigrations stored.Migrations

// savedNetwork lets a new agent keep the network up while control is away. It lasts until a reboot.
type savedNetwork struct {
	Format   int           `json:"format"`
	Node     link.Node     `json:"node"`
	Snapshot *link.Network `json:"snapshot"`
}

func networkFile(layout host.Layout) string { return layout.Volatile("network.json") }

// network is what the node has once control has given it its addresses.
type network struct {
	*routes.Routes
	mtu           int
	publicAddress netip.Addr
	openPortal    func() error

	unsaved chan struct{}
	// savedCertificates belongs to the goroutine that saves.
	savedCertificates map[string]*link.Certificate
	// firstSnapshot is spent by control's snapshot or the saved one, whichever comes first.
	firstSnapshot sync.Once
}

// resumeNetwork opens the network as an earlier agent left it. The caller calls start once the pods are adopted.
// If none was left, as after a reboot, the result is empty: every journalled pod has then ended, and uses none of it.
func (n *node) resumeNetwork(ctx context.Context) (_ *network, start func(), _ error) {
	saved, err := stored.ReadJSON[savedNetwork](networkFile(n.layout), networkMigrations)
	if errors.Is(err, fs.ErrNotExist) {
		return new(network), func() {}, nil
	} else if err != nil {
		return nil, nil, err
	}
	if err := n.openNetwork(ctx, saved.Node); err != nil {
		return nil, nil, err
	}
	resumed := n.network.Load()
	if saved.Snapshot != nil {
		resumed.savedCertificates, err = loadCertificates(n.layout)
		if err != nil {
			return nil, nil, err
		}
		saved.Snapshot.Certificates = resumed.savedCertificates
	}
	return resumed, func() {
		n.runNetwork(ctx, saved.Node)
		n.goRun(func() {
			if saved.Snapshot != nil && (n.control == nil || loop.Sleep(ctx, controlGrace)) {
				resumed.firstSnapshot.Do(func() { _ = resumed.Update(*saved.Snapshot) }) // it was accepted before
			}
		})
	}, nil
}

func (n *node) openNetwork(ctx context.Context, self link.Node) error {
	control, openPortal := new(url.URL), func() error { return nil }
	if n.control != nil {
		control, _ = url.Parse(n.control.URL())
		server := portal.New(self.Subnet, podnet.Gateway(self.Subnet), n.control)
		n.goRun(func() { server.Run(ctx) })
		openPortal = server.Open
	}
	addresses := n.config.findAddresses(ctx, control.Hostname(), self.Subnet)
	nodeRoutes, err := routes.New(routes.Config{
		Node: self.Name, Firewall: nft.Config{Ranges: self.Ranges, Subnet: self.Subnet, RunDir: n.layout.Run,
			NodePorts: []uint16{portal.Port}, ProxyUser: uint32(n.proxyConfig().User)},
		// A new key after a reboot has peers drop their sessions, into which they would go on sending.
		KeyFile: n.layout.Volatile("wireguard.key"), Endpoint: netip.AddrPortFrom(addresses.mesh, mesh.DefaultPort),
		PublicAddress: addresses.public, Reserved: n.config.reservedPorts(ctx, addresses, control.Port()),
		Keeper: n.keeper, Proxy: n.proxy, Warnings: addresses.warnings,
		HasLocalBalancer: slices.ContainsFunc(n.config.TrustedProxies, func(p netip.Prefix) bool { return p.Addr().IsLoopback() }),
	})
	if err != nil {
		return err
	}
	n.network.Store(&network{
		Routes: nodeRoutes, publicAddress: addresses.public, openPortal: openPortal, unsaved: make(chan struct{}, 1),
		// Other nodes are likely to be reached through the same interface as control.
		mtu: min(mesh.MTU(), mesh.MTU(link.Peer{Endpoint: netip.AddrPortFrom(addresses.control, 0)})),
	})
	return nil
}

func (n *node) runNetwork(ctx context.Context, self link.Node) {
	r := n.network.Load()
	n.link.ReportNetwork(r.Report)
	n.goRun(func() { r.Run(ctx) })
	n.goRun(func() { n.measureDemand(ctx, r) })
	n.goRun(func() { n.activity.Run(ctx, podnet.Gateway(self.Subnet), r.Flows) })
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
			denials, _ := n.keeper.DeniedNames(ctx) // none came in time
			r.SetDeniedNames(denials)
		}
	})
	n.goRun(func() {
		save := func() {
			if err := n.saveNetwork(self); err != nil {
				slog.Warn("cannot save the node's network", "error", err)
			}
		}
		for loop.Sleep(ctx, savePause) {
			select {
			case <-ctx.Done():
			case <-r.unsaved:
				save()
			}
		}
		if len(r.unsaved) > 0 {
			save()
		}
	})
}

func (n *node) saveNetwork(self link.Node) error {
	r := n.network.Load()
	snapshot := r.Snapshot()
	if snapshot != nil {
		if err := r.saveCertificates(n.layout, snapshot.Certificates); err != nil {
			return err
		}
		snapshot.Certificates = nil
	}
	data, err := json.Marshal(savedNetwork{networkMigrations.Format(), self, snapshot})
	if err != nil {
		return err
	}
	return fsutil.Write(networkFile(n.layout), data, 0o600)
}

// updateNetwork applies an update from control. The first one brings the network up.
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
	r.firstSnapshot.Do(func() {})
	if err := r.Update(*update); err != nil {
		return err
	}
	loop.Wake(r.unsaved)
	if first {
		// No pod's link may exist before the firewall does. A failure is reported, and delays each pod's start.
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
