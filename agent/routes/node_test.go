package routes_test

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"sync"
	"testing"

	agenthost "github.com/zero/zero/agent/host"
	"github.com/zero/zero/agent/proxy"
	"github.com/zero/zero/agent/routes"
	"github.com/zero/zero/network/dns"
	"github.com/zero/zero/network/egress"
	"github.com/zero/zero/network/grant"
	"github.com/zero/zero/network/hold"
	"github.com/zero/zero/network/mesh"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab/sealed"
)

const (
	nodeArgument = "serve-as-node"
	runDir       = "/run/zero"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == nodeArgument && os.Getenv("ZERO_SEALED_ROLE") == "" {
		server := rpc.NewServer()
		names := dns.NewServer()
		names.Egress = egress.NewTracker(new(nft.Names).Set)
		if err := server.Register(&Node{keeper: &keeper{names: names, holder: hold.New(holdLimits)}}); err != nil {
			panic(err)
		}
		server.ServeCodec(jsonrpc.NewServerCodec(pipes{os.Stdin, os.Stdout}))
		return
	}
	sealed.Main(m)
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

type keeper struct {
	names  *dns.Server
	mesh   mesh.Userspace
	guard  io.Closer
	holder *hold.Holder
}

func (k *keeper) ApplyGrants(_ context.Context, state grant.State) error {
	return new(grant.Relay).Apply(state)
}

func (k *keeper) LookUps(context.Context) (map[string][]egress.LookUp, error) {
	return k.names.Egress.LookUps(), nil
}

func (k *keeper) ApplyHolds(_ context.Context, state hold.State) error { return k.holder.Apply(state) }
func (k *keeper) ApplyNames(_ context.Context, state dns.State) error  { return k.names.Apply(state) }
func (k *keeper) StartMesh(context.Context) error                      { return k.mesh.Start() }

// Node stands for the agent and the keeper, in a process on a host of its own.
type Node struct {
	keeper *keeper
	routes *routes.Routes
	proxy  *proxy.Manager
	stop   func()
	// clearing is locked while the deletion of stale flows is held up.
	clearing sync.Mutex
}

type (
	None = struct{}
	Pod  struct {
		Address netip.Addr
		Ready   bool
	}
	Start struct {
		Config routes.Config
		Pods   map[string]Pod
	}
	// Step is applied as one, and waited for. A nil pod is removed.
	Step struct {
		Update *link.Network
		Pods   map[string]*Pod
		// Starting, if set, is the address of the one pod that is waited for, as at its start.
		Starting netip.Addr
	}
)

func (n *Node) Start(start Start, report *link.NetworkStatus) error {
	if err := n.open(start); err != nil {
		return err
	}
	*report = n.routes.Report(true)
	n.run()
	return nil
}

// Restart is a start whose first change has both control's snapshot and a new pod.
type Restart struct {
	Start
	Snapshot link.Network
	NewPod   netip.Addr
}

func (n *Node) Restart(restart Restart, _ *None) error {
	if err := n.open(restart.Start); err != nil {
		return err
	}
	if err := errors.Join(n.routes.Update(restart.Snapshot), n.routes.AddPod("new", restart.NewPod)); err != nil {
		return err
	}
	n.run()
	return n.routes.SyncPod(context.Background(), restart.NewPod)
}

func (n *Node) open(start Start) (err error) {
	if n.keeper.guard == nil {
		n.keeper.guard, err = nft.Guard()
		if err != nil {
			return err
		}
	}
	n.proxy = proxy.NewManager(proxy.Config{Layout: agenthost.Layout{Run: runDir}}) // with no host names, it starts nothing
	start.Config.Keeper, start.Config.Proxy = n.keeper, n.proxy
	r, err := routes.New(start.Config)
	if err != nil {
		return err
	}
	r.ClearFlowsUnder(&n.clearing)
	for id, pod := range start.Pods {
		if err := r.AddPod(id, pod.Address); err != nil {
			return err
		}
		r.SetReady(id, pod.Ready)
	}
	n.routes = r
	return nil
}

func (n *Node) run() {
	r := n.routes
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan None)
	go n.proxy.Run(ctx)
	go func() { r.Run(ctx); close(done) }()
	go func() {
		for ctx.Err() == nil {
			denials, _ := n.keeper.names.Denials(ctx)
			r.SetDeniedNames(denials)
		}
	}()
	n.stop = func() { cancel(); <-done }
}

func (n *Node) Stop(None, *None) error { n.stop(); return nil }

func (n *Node) Step(step Step, _ *None) error {
	for id, pod := range step.Pods {
		if pod == nil {
			n.routes.RemovePod(id)
			continue
		}
		if err := n.routes.AddPod(id, pod.Address); err != nil {
			return err
		}
		n.routes.SetReady(id, pod.Ready)
	}
	if step.Update != nil {
		if err := n.routes.Update(*step.Update); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	if step.Starting.IsValid() {
		return n.routes.SyncPod(ctx, step.Starting)
	}
	return n.routes.Sync(ctx)
}

func (n *Node) HoldClearing(hold bool, _ *None) error {
	if hold {
		n.clearing.Lock()
	} else {
		n.clearing.Unlock()
	}
	return nil
}

func (n *Node) Report(_ None, report *link.NetworkStatus) error {
	*report = n.routes.Report(false)
	return nil
}

func (n *Node) Snapshot(_ None, snapshot *link.Network) error {
	*snapshot = *n.routes.Snapshot()
	return nil
}

func (n *Node) RestartKeeper(None, *None) error {
	n.keeper.mesh.Close()
	if err := n.keeper.names.Apply(dns.State{Version: dns.Version, Snapshot: true, Listen: n.keeper.names.State().Listen}); err != nil {
		return err
	}
	n.keeper.names.Close()
	n.routes.KeeperRestarted()
	return n.routes.Sync(context.Background())
}

func (n *Node) Remove(None, *None) error {
	n.stop()
	n.keeper.guard.Close()
	return routes.Remove(runDir)
}
