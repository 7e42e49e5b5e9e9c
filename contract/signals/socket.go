package signals

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/netutil"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
)

// maxConnections bounds what one pod's socket can cost the agent. More wait their turn.
const maxConnections = 16

// Receiver takes a signal, and returns once it is journalled.
type Receiver func(context.Context, unit.Signal) (unit.SignalResponse, error)

// Serve answers HTTP on a Unix socket that any user of the pod can reach, replacing an earlier one.
func Serve(path string, receive Receiver) (stop func(), err error) {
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
	server := &http.Server{
		Handler: receive, MaxHeaderBytes: 8 << 10,
		ReadTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Second,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() { _ = server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	return func() {
		listener.Close() // now, since it unlinks the path and Serve may not have begun
		server.Close()
	}, nil
}

func (receive Receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	response, err := receive.answer(r)
	if err != nil {
		failure := api.AsError(err)
		w.WriteHeader(failure.Code.HTTPStatus())
		_ = json.MarshalWrite(w, api.ErrorBody{Error: failure})
		return
	}
	_ = json.MarshalWrite(w, response)
}

func (receive Receiver) answer(r *http.Request) (unit.SignalResponse, error) {
	name, ok := strings.CutPrefix(r.URL.Path, "/signals/")
	if !ok || r.Method != http.MethodPost || !slices.Contains(unit.Signals, unit.Signal(name)) {
		return unit.SignalResponse{}, api.Errorf(api.NotFound, "this socket serves POST /signals/NAME, where NAME is one of %v", unit.Signals)
	}
	return receive(r.Context(), unit.Signal(name))
}
