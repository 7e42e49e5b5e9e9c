package service

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/net/netutil"

	"github.com/zero/zero/internal/systemd"
)

// The flags that open a port for metrics.
const (
	ControlMetricsFlag = "control-metrics"
	NodeMetricsFlag    = "node-metrics"
)

const (
	// maxScrapers keeps unauthenticated callers from using up the descriptors of the process. More wait their turn.
	maxScrapers = 64
)

func metricsFlag(name, whose string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.String(name, "", "a `HOST:PORT` at which anyone may read "+whose+
		" metrics, over plain HTTP (default: only the API, with a token)")
	return flags
}

// whileServing gives what control or an agent runs while it serves: its notifications to systemd, and any open port for metrics.
func whileServing(cmd *cobra.Command, flag string) (func(context.Context, func() string, http.Handler), error) {
	systemd.LogToJournal("zero-" + cmd.Name())
	var listener net.Listener
	if address := cmd.Flag(flag).Value.String(); address != "" {
		var err error
		listener, err = net.Listen("tcp", address)
		if err != nil {
			return nil, fmt.Errorf("%w; give --%s a free HOST:PORT, such as 127.0.0.1:9100", err, flag)
		}
	}
	return func(ctx context.Context, health func() string, metrics http.Handler) {
		if listener != nil {
			mux := http.NewServeMux()
			mux.Handle("GET /metrics", metrics)
			web := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
				MaxHeaderBytes: 16 << 10}
			var serving sync.WaitGroup
			defer serving.Wait()
			defer web.Close()
			serving.Go(func() { _ = web.Serve(netutil.LimitListener(listener, maxScrapers)) }) // it ends when it is closed
		}
		systemd.NotifyReadyAndWatch(ctx, health)
		<-ctx.Done()
	}, nil
}
