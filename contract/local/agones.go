package local

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"

	"github.com/zero/zero/contract/agones"
	"github.com/zero/zero/schemas/unit"
)

// agonesGamePort is the one port that Agones' own local server shows.
var agonesGamePort = unit.Port{Name: "default", Protocol: "udp", Host: "127.0.0.1", Port: 7777, Public: true}

// serveAgones serves Agones' SDK at the ports that this process's variables name, or else at a pod's. It gives the program's variables.
func (r *runner) serveAgones() (variables map[string]string, stop func(), _ error) {
	ports := agones.DefaultPorts
	for name, port := range map[string]*int{agones.GRPCPortVariable: &ports.GRPC, agones.HTTPPortVariable: &ports.HTTP} {
		if text := os.Getenv(name); text != "" {
			number, err := strconv.ParseUint(text, 10, 16)
			if err != nil || number == 0 {
				return nil, nil, fmt.Errorf("%s must be a port from 1 to 65535", name)
			}
			*port = int(number)
		}
	}
	listeners, err := ports.Listen()
	if err != nil {
		return nil, nil, fmt.Errorf("cannot serve Agones' SDK: %w; set %s and %s to free ports", err,
			agones.GRPCPortVariable, agones.HTTPPortVariable)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		agones.Serve(ctx, listeners, func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", r.folder.Socket())
		})
	})
	return ports.Variables(), func() {
		cancel()
		serving.Wait()
	}, nil
}
