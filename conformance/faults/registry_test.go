package faults

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/conformance/lab/sealed"
)

// relay brings a registry that runs beside the test to the same address on each host. While it hangs, it holds every byte back.
type relay struct {
	*lab.Registry
	hangs atomic.Int32
}

func (r *relay) serve(t lab.T, host *sealed.Host) {
	listener, err := host.Listen("tcp", r.Address)
	if err != nil {
		t.Fatalf("%v", err)
	}
	context.AfterFunc(t.Context(), func() { listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", r.Address)
			if err != nil {
				near.Close()
				continue
			}
			go r.pass(t.Context(), near, far)
			go r.pass(t.Context(), far, near)
		}
	}()
}

func (r *relay) pass(ctx context.Context, to io.WriteCloser, from io.Reader) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, reading := from.Read(buffer)
		for r.hangs.Load() > 0 && ctx.Err() == nil {
			time.Sleep(tick)
		}
		if _, writing := to.Write(buffer[:n]); reading != nil || writing != nil {
			return
		}
	}
}
