// Package e2b serves E2B's API, and that of envd in each sandbox, as a client of Zero's own. A template is a workload, and a
// sandbox is one of its keyed units. The bridge keeps no state: a sandbox's id names its template, and its tokens follow from the API key.
package e2b

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

const (
	// envdPort is the port of a sandbox at which the SDKs expect commands and files.
	envdPort = 49983
	// envdVersion tells the SDKs what to ask for. Later versions have files' metadata.
	envdVersion = "0.5.7"

	maxHeaderBytes = 64 << 10
)

// Config says what a bridge serves.
type Config struct {
	Namespace string
	// Templates names the workloads. The first is also "base", which the SDKs ask for by default.
	Templates []string
	// APIKey is what callers must send.
	APIKey string
	// Domain is what follows PORT-ID in the host name of a sandbox's port.
	Domain string
}

// Bridge is an http.Handler for the whole API.
type Bridge struct {
	Config
	control *client.Client
	rest    *http.ServeMux
	ports   *http.Transport
	// searches paces the signed URLs that name no sandbox, since each costs a list before it is known to be good.
	searches *rate.Limiter

	portRequests portRequests
}

// New makes a bridge. It calls nothing.
func New(control *client.Client, config Config) (*Bridge, error) {
	if err := CheckAPIKey(config.APIKey); err != nil {
		return nil, err
	}
	if len(config.Templates) == 0 {
		return nil, errors.New("name at least one workload as a template")
	}
	byPrefix := map[string]string{}
	for _, template := range config.Templates {
		if other, taken := byPrefix[idPrefix(template)]; taken {
			return nil, fmt.Errorf("the templates %s and %s would have the same ids; leave one out, or rename it", other, template)
		}
		byPrefix[idPrefix(template)] = template
	}
	b := &Bridge{Config: config, control: control, searches: rate.NewLimiter(searchesPerSecond, searchesPerSecond)}
	b.portRequests.counts = map[string]int{}
	b.rest, b.ports = b.restRoutes(), b.portTransport()
	return b, nil
}

// CheckTemplates says why a client's token cannot manage the units of some template.
func CheckTemplates(ctx context.Context, control *client.Client, config Config) error {
	for _, template := range config.Templates {
		if _, err := client.Get(ctx, control, api.ListUnits, client.At(config.Namespace, template).With("limit", "1")); err != nil {
			return err
		}
	}
	return nil
}

// Serve answers until the context ends. Sandboxes and their commands go on without it.
func (b *Bridge) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: b, BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: quiet(),
		// The SDKs keep an idle connection for five minutes, and must be the ones to close it.
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 6 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
	}
	defer b.ports.CloseIdleConnections()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func quiet() *log.Logger { return slog.NewLogLogger(slog.DiscardHandler, slog.LevelError) }

// ServeHTTP sends a request that names a sandbox, in its host or in headers, to that sandbox. All others are for the REST API.
func (b *Bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	label, _, _ := strings.Cut(r.Host, ".")
	portText, id, _ := strings.Cut(strings.ToLower(label), "-")
	if !isID(id) {
		portText, id = r.Header.Get("E2b-Sandbox-Port"), r.Header.Get("E2b-Sandbox-Id")
	}
	var err error
	switch {
	case id != "":
		err = b.serveSandbox(w, r, id, portText)
	case r.URL.Path == "/files":
		err = b.serveSignedURL(w, r)
	case !same(r.Header.Get(apiKeyHeader), b.APIKey):
		err = api.Errorf(denied, "this needs the API key that zero e2b was started with, in the header %s", apiKeyHeader)
	default:
		b.rest.ServeHTTP(w, r)
	}
	if err != nil {
		refuse(w, err)
	}
}

func (b *Bridge) serveSandbox(w http.ResponseWriter, r *http.Request, id, portText string) error {
	s, err := b.sandbox(id)
	if err != nil {
		return s.notRunning()
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case err != nil || port == 0:
		return api.Errorf(api.Invalid, "a sandbox's port is a number from 1 to 65535, not %.20q", portText)
	case port == envdPort:
		return s.serveEnvd(w, r)
	}
	return s.servePort(w, r, int(port))
}

func (s sandbox) serveEnvd(w http.ResponseWriter, r *http.Request) error {
	if !same(r.Header.Get(accessTokenHeader), s.accessToken()) && !s.hasSigned(r, time.Now()) {
		return api.Errorf(denied, "this needs the access token of the sandbox %s, or a signature by it that has not expired", s.id)
	}
	switch service, method, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/"); {
	case r.URL.Path == "/health":
		if _, err := s.running(r.Context()); err != nil {
			return err
		}
		w.WriteHeader(http.StatusNoContent)
	case r.URL.Path == "/files":
		return s.transfer(w, r)
	case service == "process.Process" && r.Method == http.MethodPost:
		s.serveProcess(newRPC(s, w, r), method)
	case service == "filesystem.Filesystem" && r.Method == http.MethodPost:
		s.serveFilesystem(newRPC(s, w, r), method)
	default:
		return unservedRoute(r)
	}
	return nil
}
