// Package console serves Zero's web console on loopback. It calls the public API with its caller's client, so it has no rights of its own.
//
// Every address gives the same empty page. Its script then opens one stream of server-sent events, on which the console sends the view
// as HTML, at once and again whenever it differs.
package console

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zero/zero/client"
)

// Console is a console for one cluster and one browser.
type Console struct {
	control *client.Client
	// cluster is the name that each page and question gives.
	cluster  string
	listener net.Listener
	guard    *guard
	mirror   *mirror
	history  *history
}

// Listen reads the cluster, and takes a port of 127.0.0.1, or any free one for 0. Serve must follow.
func Listen(ctx context.Context, control *client.Client, cluster string, port int) (*Console, error) {
	c := &Console{control: control, cluster: cluster, mirror: newMirror(control), history: newHistory()}
	if err := c.mirror.load(ctx); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("the console cannot listen: %w", err)
	}
	c.listener, c.guard = listener, newGuard(listener.Addr().String())
	return c, nil
}

// Link lets in the first browser that opens it. Keep it out of any program's arguments, which other users can read.
func (c *Console) Link() string { return "http://" + c.guard.host + "/#" + c.guard.ticket }

// Serve answers until the context ends.
func (c *Console) Serve(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	server := &http.Server{
		Handler: c.handler(), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 32 << 10,
	}
	tasks.Go(func() error {
		c.mirror.follow(ctx)
		return nil
	})
	tasks.Go(func() error {
		c.history.follow(ctx, c.control)
		return nil
	})
	tasks.Go(func() error {
		<-ctx.Done()
		return server.Close()
	})
	tasks.Go(func() error { return server.Serve(c.listener) })
	if err := tasks.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

//go:embed static
var static embed.FS

func (c *Console) handler() http.Handler {
	private := http.NewServeMux()
	for _, view := range views {
		private.HandleFunc("GET /-/live"+view.path, func(w http.ResponseWriter, r *http.Request) { c.stream(w, r, view) })
		if view.act != nil {
			private.HandleFunc("POST /-/act"+view.path, func(w http.ResponseWriter, r *http.Request) { c.act(w, r, view) })
		}
	}
	private.HandleFunc("GET /-/live/", func(w http.ResponseWriter, r *http.Request) { c.stream(w, r, unknownView) })

	public := http.NewServeMux()
	public.Handle("GET /-/", c.guard.withKey(private))
	public.Handle("POST /-/", c.guard.withKey(private))
	public.HandleFunc("POST /-/key", c.guard.exchangeTicket)
	public.Handle("GET /static/{file}", http.FileServerFS(static))
	public.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, static, "static/page.html") })
	return c.guard.withHost(public)
}
