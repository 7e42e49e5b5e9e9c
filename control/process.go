package control

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/server"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/volumes/files"
)

const (
	// memberPeriod is how often a process says that it is there, and looks for the others.
	memberPeriod = time.Second
	storeTimeout = 3 * time.Second
	// stepDownPause gives the other processes the first turn.
	stepDownPause = 200 * time.Millisecond
	sqliteFile    = "zero.db"
)

// process is what a control process has through all its terms as the active one, and between them.
type process struct {
	config Config
	dir    string
	unlock func()
	store  *store.Store
	images *images.Store

	url       string
	vault     *auth.Vault
	authority *auth.Authority

	// ready does its work once. active is nil between terms.
	ready  func()
	active atomic.Pointer[server.Server]
}

// claim locks the directory and opens the store.
func claim(ctx context.Context, config Config) (p *process, err error) {
	p = &process{config: config}
	if p.dir, p.unlock, err = lockDir(config.Dir); err != nil {
		return nil, err
	}
	if config.Store == "" {
		err = p.checkNotShared()
	}
	if err == nil {
		p.images, err = images.Open(filepath.Join(p.dir, "images"))
	}
	switch {
	case err != nil:
	case config.Store == "":
		p.store, err = store.OpenSQLite(ctx, filepath.Join(p.dir, sqliteFile))
	default:
		p.store, err = p.openShared(ctx)
	}
	if err != nil {
		p.unlock()
		return nil, err
	}
	return p, nil
}

// A directory serves one kind of store, so that a forgotten or mistaken --store cannot start an empty cluster in it.
const sharedMark = "uses-postgresql"

func (p *process) has(name string) bool {
	_, err := os.Stat(filepath.Join(p.dir, name))
	return err == nil
}

func (p *process) checkNotShared() error {
	if p.has(sharedMark) {
		return errors.New(p.dir + " belongs to a cluster whose store is PostgreSQL; give its URL with --store, or use another directory")
	}
	return nil
}

func (p *process) openShared(ctx context.Context) (*store.Store, error) {
	if p.has(sqliteFile) {
		return nil, errors.New(p.dir + " holds a SQLite store; leave --store out, or use another directory: `zero backup restore --help` says how to move a cluster")
	}
	shared, err := store.OpenPostgres(ctx, p.config.Store)
	if err == nil && !p.has(sharedMark) {
		if err = files.WriteDurably(filepath.Join(p.dir, sharedMark), nil, 0o600); err != nil {
			shared.Close()
		}
	}
	return shared, err
}

// openProcess finds whatever would keep the process from serving now, rather than when it is needed.
func openProcess(ctx context.Context, config Config) (*process, error) {
	p, err := claim(ctx, config)
	if err != nil {
		return nil, err
	}
	listener, address, err := listen(p.dir, config)
	if err == nil {
		listener.Close() // only the active process listens: that is how clients find it
		p.url = "https://" + address
		err = p.checkRanges(ctx)
	}
	if err == nil {
		err = p.openKeys(ctx)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *process) checkRanges(ctx context.Context) error {
	cluster, err := state.ReadCluster(p.store.Reader(ctx))
	return cmp.Or(err, checkRanges(p.config, cluster))
}

func (p *process) close() {
	p.store.Close()
	p.unlock()
}

// run stands by and leads in turn, until the context ends.
func (p *process) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var attending sync.WaitGroup
	defer attending.Wait()
	defer cancel()
	p.ready = sync.OnceFunc(func() {
		if p.config.Ready != nil {
			p.config.Ready()
		}
		if p.config.Serving != nil {
			attending.Go(func() {
				p.config.Serving(ctx, func() string { return p.health(ctx) }, http.HandlerFunc(p.serveMetrics))
			})
		}
	})
	for {
		say := sync.OnceFunc(func() { slog.Info("standing by for the active control process") })
		term, err := p.store.Lead(ctx, func() error {
			say()
			if _, err := p.meet(ctx); err == nil && p.has(ClientFile) {
				p.ready()
			}
			return nil
		})
		if err == nil {
			err = p.hold(ctx, term)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case !p.store.Shared() || !errors.Is(err, store.ErrLost) && !api.Is(err, api.Unavailable):
			return err
		}
		slog.Warn("stepping down; pods go on", "cause", err)
		time.Sleep(stepDownPause)
	}
}

// hold leads for one term, and says why it ended.
func (p *process) hold(ctx context.Context, term *store.Term) error {
	defer term.Close()
	if p.store.Shared() {
		slog.Info("this is now the active control process", "epoch", term.Position().Epoch)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term.Context(), cancel)()
	return cmp.Or(p.lead(ctx, term), context.Cause(term.Context()))
}

// guarded keeps a process that was held up from taking connections before it knows that it is still the active one.
type guarded struct {
	net.Listener
	term *store.Term
}

func (g guarded) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil || g.term.Check() == nil {
			return conn, err
		}
		conn.Close()
	}
}

// meet lists this process in the store, and keeps ClientFile up to date. It gives the URLs of all processes.
func (p *process) meet(ctx context.Context) (urls []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	urls = []string{p.url}
	if p.store.Shared() {
		if err := p.store.Announce(ctx, p.url, ""); err != nil {
			return nil, err
		}
		members, err := p.store.Reader(ctx).Members()
		if err != nil {
			return nil, err
		}
		urls = nil
		for _, member := range members {
			if member.Claim == "" {
				urls = append(urls, member.URL)
			}
		}
	}
	return urls, p.writeClientFile(ctx, urls)
}

func (p *process) publishMembers(ctx context.Context, s *server.Server) error {
	urls, err := p.meet(ctx)
	if err != nil {
		return err
	}
	return s.Engine.Write(ctx, func(cluster *state.State, _ state.Moment) error {
		cluster.SetControls(urls)
		return nil
	})
}

func (p *process) tendMembers(ctx context.Context, s *server.Server) {
	for loop.Sleep(ctx, memberPeriod) {
		_ = p.publishMembers(ctx, s) // a store that fails ends the term
	}
}

func readClientFile(dir string) (config api.ClientConfig) {
	if data, err := os.ReadFile(filepath.Join(dir, ClientFile)); err == nil {
		text, _ := strict.Text(data)
		_ = json.Unmarshal(text, &config)
	}
	return config
}

func (p *process) writeClientFile(ctx context.Context, urls []string) error {
	sealed, err := state.ReadAdminToken(p.store.Reader(ctx))
	if err != nil || sealed == nil {
		return err
	}
	token, err := p.vault.Open(adminToken, sealed)
	if err != nil {
		return err
	}
	config := api.ClientConfig{URL: p.url, CA: p.authority.PEM(), Token: string(token)}
	if len(urls) > 1 {
		config.URLs = urls
	}
	if reflect.DeepEqual(config, readClientFile(p.dir)) {
		return nil
	}
	data, err := json.Marshal(config, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return files.WriteDurably(filepath.Join(p.dir, ClientFile), append(data, '\n'), 0o600)
}
