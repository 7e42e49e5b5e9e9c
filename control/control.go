// Package control runs Zero's control service: the API, the link to the nodes, and the decisions between them.
package control

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/events"
	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/server"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/control/webhooks"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// Config says where control keeps its files and listens.
type Config struct {
	Dir string
	// Listen is a host and port. Port 0 is chosen once and remembered. Default: 127.0.0.1:0.
	Listen string
	// Advertise is the host and port that others dial. Default: the listen address.
	Advertise string
	// Subnet holds every pod's address, and is fixed at the first start. Default: DefaultSubnet.
	Subnet netip.Prefix
	// ServiceSubnet holds every workload's stable address, and is fixed at the first start. Default: DefaultServiceSubnet.
	ServiceSubnet netip.Prefix
	// CertificateLifetime is that of the nodes' certificates and of control's own. Default: auth.DefaultLifetime.
	CertificateLifetime time.Duration
	// SilentAfter is how long a node may say nothing before its units leave the balancers. Default: 10 seconds.
	SilentAfter time.Duration
	// LostAfter is how long a node may say nothing before its stateless units are replaced. Default: a minute.
	LostAfter time.Duration
	// KeepEvents is how many events of each workload are kept at least. Default: state.KeepEvents.
	KeepEvents int
	// WebhookTargets are the ranges that webhooks may reach besides public addresses.
	WebhookTargets []netip.Prefix
	// PodTokenLife is how long a principal's token lasts. Default: nodes.PodTokenLife.
	PodTokenLife time.Duration
	// Ready, if set, is called once the API answers and ClientFile is written.
	Ready func()
}

// DefaultSubnet has room for 1,024 nodes.
var DefaultSubnet = netip.MustParsePrefix("10.208.0.0/12")

// DefaultServiceSubnet has room for 65,534 workloads.
var DefaultServiceSubnet = netip.MustParsePrefix("10.207.0.0/16")

// ClientFile is the file in Dir that holds an api.ClientConfig with the admin token.
const ClientFile = "client.json"

const (
	adminToken    = "admin"
	collectPeriod = time.Hour
	shutdownGrace = 2 * time.Second
)

// Run serves until the context ends, and then returns nil.
func Run(ctx context.Context, config Config) error {
	if config.KeepEvents < 0 || config.PodTokenLife != 0 && config.PodTokenLife < 3*time.Second {
		return errors.New("--keep-events cannot be negative, and --pod-token-life is 3s at least")
	}
	dir, unlock, err := lockDir(config.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	objects, err := store.Open(filepath.Join(dir, "zero.db"))
	if err != nil {
		return err
	}
	defer objects.Close()
	s, err := open(dir, objects, config)
	if err != nil {
		return err
	}
	listener, address, err := listen(dir, config)
	if err != nil {
		return err
	}
	defer listener.Close()
	s.Engine.KeepEvents, s.WebhookTargets, s.PodTokenLife = config.KeepEvents, config.WebhookTargets, config.PodTokenLife
	s.URL, s.Addresses = "https://"+address, ownAddresses(ctx, address)

	// The engine outlasts the handlers, which may be waiting for it.
	engineCtx, stopEngine := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { s.Engine.Run(engineCtx) })
	defer running.Wait()
	defer stopEngine()
	if err := bootstrap(engineCtx, s, dir, config.cluster()); err != nil {
		return err
	}
	return serve(ctx, s, listener, config)
}

// open loads the state, and the keys that go with it.
func open(dir string, objects *store.Store, config Config) (s *server.Server, err error) {
	s = &server.Server{History: objects}
	if s.Engine, err = engine.New(objects); err != nil {
		return nil, err
	}
	patience := &s.Engine.Patience
	patience.Lost, patience.Abandoned = cmp.Or(config.SilentAfter, patience.Lost), cmp.Or(config.LostAfter, patience.Abandoned)
	if s.Images, err = images.Open(filepath.Join(dir, "images")); err != nil {
		return nil, err
	}
	return s, s.Engine.Read(func(cluster *state.State) (err error) {
		isNew := cluster.Cluster.ID == ""
		if err := checkRanges(config, cluster.Cluster); err != nil {
			return err
		}
		if s.Authority, err = auth.OpenAuthority(filepath.Join(dir, "ca.key"), isNew); err != nil {
			return err
		}
		s.Authority.Lifetime = cmp.Or(config.CertificateLifetime, auth.DefaultLifetime)
		if s.Vault, err = auth.OpenVault(filepath.Join(dir, "secrets.key"), isNew); err != nil {
			return err
		}
		for _, namespace := range cluster.Namespaces {
			for _, versions := range namespace.Secrets {
				_, err := s.Vault.Open(versions[0].Identity(), versions[0].Sealed)
				return err // one is enough to show that the key is the right one
			}
		}
		return nil
	})
}

// bootstrap makes what every cluster has. The admin token lasts while ClientFile holds it and it is not revoked.
func bootstrap(ctx context.Context, s *server.Server, dir string, fresh state.Cluster) error {
	path := filepath.Join(dir, ClientFile)
	var earlier api.ClientConfig
	if data, err := os.ReadFile(path); err == nil {
		text, _ := strict.Text(data)
		_ = json.Unmarshal(text, &earlier)
	}
	config := api.ClientConfig{URL: s.URL, CA: s.Authority.PEM(), Token: earlier.Token}
	err := s.Engine.Write(ctx, func(cluster *state.State, at state.Moment) error {
		if cluster.Cluster.ID == "" {
			fresh.ID = at.NewID()
			cluster.SetCluster(fresh)
			cluster.AddNamespace(&state.Namespace{ID: at.NewID(), Name: spec.DefaultNamespace, CreatedAt: at.Now.UTC()})
		}
		if token := cluster.Tokens[auth.Hash([]byte(config.Token))]; token.Name != adminToken || token.Expired(at.Now) {
			cluster.RemoveTokens(func(token state.Token) bool { return token.Name == adminToken })
			admin := state.Token{Name: adminToken, CreatedAt: at.Now.UTC()}
			config.Token, admin.Hash = auth.NewToken()
			cluster.AddToken(admin)
		}
		return nil
	})
	if err != nil || config == earlier {
		return err
	}
	data, err := json.Marshal(config, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return auth.WritePrivate(path, append(data, '\n'))
}

func serve(ctx context.Context, s *server.Server, listener net.Listener, config Config) (err error) {
	listenHost, _, _ := net.SplitHostPort(config.Listen)
	advertisedHost, _, _ := net.SplitHostPort(s.URL[len("https://"):])
	tlsConfig := s.Authority.ServerTLS(advertisedHost, listenHost, "localhost", "127.0.0.1", "::1")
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
	running.Go(func() {
		webhooks.Courier{Reader: events.Reader{Engine: s.Engine, Store: s.History}, Vault: s.Vault, Targets: s.WebhookTargets}.Run(ctx)
	})
	if config.Ready != nil {
		config.Ready()
	}
	for ctx.Err() == nil {
		s.CollectImages(ctx)
		s.SweepEvents(ctx)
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
