// Package control runs Zero's control service: the API, the link to the nodes, and the decisions between them.
package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/nodes"
	"github.com/zero/zero/control/server"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/schemas/spec"
)

// Config says where control keeps its files and listens.
type Config struct {
	Dir string
	// Store is the URL of a PostgreSQL database, which standbys may share. Default: SQLite, in Dir.
	Store string
	// KeyFile holds the key that encrypts secrets and the CA. Default: secrets.key in Dir.
	KeyFile string
	// JoinToken fetches that key from the active control process, if KeyFile is missing.
	JoinToken string
	// Listen is a host and port. Port 0 is chosen once and remembered. Default: 127.0.0.1:0.
	Listen string
	// Advertise is the host and port that others dial. Default: the listen address.
	Advertise string
	// Subnet holds every pod's address, and is fixed at the first start. Default: DefaultSubnet.
	Subnet netip.Prefix
	// Ready, if set, is called once ClientFile is written and the API answers, here or in the process that this one stands by for.
	Ready func()
}

// DefaultSubnet has room for 1,024 nodes.
var DefaultSubnet = netip.MustParsePrefix("10.208.0.0/12")

// ClientFile is the file in Dir that holds an api.ClientConfig with the admin token.
const ClientFile = "client.json"

const (
	adminToken    = "admin"
	collectPeriod = time.Hour
	shutdownGrace = 2 * time.Second
)

// Run serves until the context ends, and then returns nil.
func Run(ctx context.Context, config Config) error {
	if subnet := config.Subnet; subnet.IsValid() && (!subnet.Addr().Is4() || subnet.Bits() > nodes.SubnetBits || subnet != subnet.Masked()) {
		return fmt.Errorf("the subnet %s will not do: give an IPv4 network of /%d or larger, such as %s", subnet, nodes.SubnetBits, DefaultSubnet)
	}
	p, err := openProcess(ctx, config)
	if err != nil {
		return err
	}
	defer p.close()
	return p.run(ctx)
}

// lead serves as the active process until the context ends.
func (p *process) lead(ctx context.Context, term *store.Term) error {
	config := p.config
	s, err := p.open(term, config.Subnet)
	if err != nil {
		return err
	}
	listener, _, err := listen(p.dir, config)
	if err != nil {
		return err
	}
	defer listener.Close()

	// The engine outlasts the handlers, which may be waiting for it.
	engineCtx, stopEngine := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { s.Engine.Run(engineCtx) })
	defer running.Wait()
	defer stopEngine()
	if err := p.bootstrap(engineCtx, s, cmp.Or(config.Subnet, DefaultSubnet)); err != nil {
		return err
	}
	if s.Shared {
		running.Go(func() { p.tendMembers(engineCtx, s) })
	}
	return serve(ctx, s, guarded{listener, term}, config)
}

// open loads the state.
func (p *process) open(term *store.Term, subnet netip.Prefix) (s *server.Server, err error) {
	s = &server.Server{History: term, Shared: p.store.Shared(), Images: p.images, Vault: p.vault, Authority: new(*p.authority), URL: p.url}
	s.Authority.Epoch = term.Position().Epoch
	if s.Engine, err = engine.New(term); err != nil {
		return nil, err
	}
	return s, s.Engine.Read(func(cluster *state.State) error {
		if cluster.Cluster.ID != "" && subnet.IsValid() && subnet != cluster.Cluster.Subnet {
			return fmt.Errorf("this cluster's subnet is %s and cannot become %s; leave the subnet out, or start a new cluster in another directory", cluster.Cluster.Subnet, subnet)
		}
		return nil
	})
}

// bootstrap makes what every cluster has. The admin token lasts until it is revoked or, with SQLite, until ClientFile lacks it.
func (p *process) bootstrap(ctx context.Context, s *server.Server, subnet netip.Prefix) error {
	held := auth.Hash([]byte(readClientFile(p.dir).Token))
	err := s.Engine.Write(ctx, func(cluster *state.State, at state.Moment) error {
		if cluster.Cluster.ID == "" {
			cluster.SetCluster(state.Cluster{ID: at.NewID(), Subnet: subnet})
			cluster.AddNamespace(&state.Namespace{ID: at.NewID(), Name: spec.DefaultNamespace, CreatedAt: at.Now.UTC()})
		}
		for _, token := range cluster.Tokens {
			if token.Sealed != nil && (s.Shared || token.Hash == held) {
				return nil
			}
		}
		cluster.RemoveTokens(func(token state.Token) bool { return token.Name == adminToken })
		secret, hash := auth.NewToken()
		cluster.AddToken(state.Token{Hash: hash, Name: adminToken, CreatedAt: at.Now.UTC(), Sealed: p.vault.Seal(adminToken, []byte(secret))})
		return nil
	})
	if err != nil {
		return err
	}
	return p.publishMembers(ctx, s)
}

func serve(ctx context.Context, s *server.Server, listener net.Listener, config Config) error {
	listenHost, _, _ := net.SplitHostPort(config.Listen)
	advertisedHost, _, _ := net.SplitHostPort(s.URL[len("https://"):])
	tlsConfig, err := s.Authority.ServerTLS(advertisedHost, listenHost, "localhost", "127.0.0.1", "::1")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	web := &http.Server{
		Handler: s.Handler(), TLSConfig: tlsConfig, Protocols: new(http.Protocols),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 3 * time.Minute, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 256 << 10,
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ErrorLog:       slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug), // mostly handshakes that strangers broke off
	}
	web.Protocols.SetHTTP1(true)
	var running sync.WaitGroup
	running.Go(func() {
		defer cancel()
		err = web.ServeTLS(listener, "", "")
	})
	if config.Ready != nil {
		config.Ready()
	}
	for ctx.Err() == nil {
		s.CollectImages(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(collectPeriod):
		}
	}
	grace, stop := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer stop()
	if web.Shutdown(grace) != nil {
		web.Close()
	}
	if running.Wait(); errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
