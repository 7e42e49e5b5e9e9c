package signals

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/netutil"
	"golang.org/x/time/rate"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// These bound what one pod's socket can cost. Connections and requests past them wait their turn.
const (
	maxConnections = 32
	perSecond      = 500
	ioTimeout      = 5 * time.Second
	longPoll       = 30 * time.Second
)

// Receiver takes a signal, and returns once it is journalled and its effect is published.
type Receiver func(context.Context, unit.SignalRequest) (unit.SignalResponse, error)

// Socket serves one pod's signal.sock.
type Socket struct {
	receive Receiver
	server  *http.Server
	limiter *rate.Limiter
	state   atomic.Pointer[published]
	cancel  context.CancelFunc
	serving sync.WaitGroup
}

// published is what GET /state answers, until replaced is closed.
type published struct {
	unit.SignalResponse
	replaced chan struct{}
}

// Serve answers HTTP on a Unix socket that any user of the pod can reach, replacing an earlier one.
func Serve(path string, first unit.SignalResponse, receive Receiver) (*Socket, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		listener.Close()
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Socket{receive: receive, cancel: cancel, limiter: rate.NewLimiter(perSecond, perSecond)}
	first.Version = time.Now().UnixMicro() // so that no earlier socket's version comes again
	s.state.Store(&published{first, make(chan struct{})})
	s.server = &http.Server{
		Handler: s, MaxHeaderBytes: 8 << 10,
		ReadTimeout: ioTimeout, WriteTimeout: longPoll + ioTimeout, IdleTimeout: ioTimeout,
		ErrorLog:    slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		BaseContext: func(net.Listener) context.Context { return ctx },
		// This runs in the loop that accepts, so it limits the rate of connections.
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			_ = s.limiter.Wait(ctx)
			return ctx
		},
	}
	s.serving.Go(func() { _ = s.server.Serve(netutil.LimitListener(listener, maxConnections)) })
	return s, nil
}

// Close ends the socket and its connections.
func (s *Socket) Close() {
	s.cancel() // the loop that accepts may be waiting for the rate limiter
	s.server.Close()
	s.serving.Wait() // Serve closes the listener, which unlinks the path
}

// Publish sets what GET /state answers, and returns it with its version. One goroutine may call it.
func (s *Socket) Publish(next unit.SignalResponse) unit.SignalResponse {
	last := s.state.Load()
	next.Version = last.Version
	if !reflect.DeepEqual(&next, &last.SignalResponse) {
		next.Version++
		s.state.Store(&published{next, make(chan struct{})})
		close(last.replaced)
	}
	return next
}

func (s *Socket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	response, err := s.answer(r)
	if err != nil {
		api.Refuse(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, &response)
}

func (s *Socket) answer(r *http.Request) (none unit.SignalResponse, _ error) {
	if err := s.limiter.WaitN(r.Context(), 1+surcharge(&s.state.Load().SignalResponse)); err != nil {
		return none, err
	}
	if r.Method == http.MethodGet && r.URL.Path == "/state" {
		return s.getState(r)
	}
	name, ok := strings.CutPrefix(r.URL.Path, "/signals/")
	if !ok || r.Method != http.MethodPost || !slices.Contains(unit.Signals, unit.Signal(name)) {
		return none, api.Errorf(api.NotFound, "this socket serves GET /state and POST /signals/NAME, where NAME is one of %v", unit.Signals)
	}
	limit := maxBodyBytes(unit.Signal(name))
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(limit)+1))
	if err != nil {
		return none, api.Errorf(api.Invalid, "the body was cut short or came too slowly; send it again")
	}
	if len(body) > limit {
		return none, api.Errorf(api.TooLarge, "this signal's body has %d KiB at most", limit>>10)
	}
	if err := s.limiter.WaitN(r.Context(), len(body)/MaxBytes); err != nil { // a large body counts as several requests
		return none, err
	}
	request, err := parse(unit.Signal(name), body)
	if err != nil {
		return none, err
	}
	response, err := s.receive(r.Context(), request)
	response.Signal = request.Signal
	return response, err
}

func (s *Socket) getState(r *http.Request) (unit.SignalResponse, error) {
	shown, after := s.state.Load(), r.URL.Query().Get("after")
	version, err := strconv.ParseInt(after, 10, 64)
	if err != nil && after != "" {
		return unit.SignalResponse{}, api.Errorf(api.Invalid, "after takes the version of an earlier answer, which is a whole number")
	}
	if version == shown.Version {
		select {
		case <-shown.replaced:
		case <-time.After(longPoll):
		case <-r.Context().Done():
		}
	}
	return s.state.Load().SignalResponse, nil
}
