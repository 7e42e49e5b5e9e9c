package faults

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// registryProxy brings a registry that runs beside the test to the same address on each host. While it hangs, it holds every byte back.
type registryProxy struct {
	*lab.Registry
	hangs atomic.Int32
	// heldBack is set once a connection has had to wait.
	heldBack atomic.Bool
	// bytesBeforeHang is how many bytes of each connection pass after the hang has begun.
	bytesBeforeHang atomic.Int64
}

const variantBytes = 512 << 10

// pushVariant pushes an image with a layer of its own, which does not compress, and gives its name.
func (r *registryProxy) pushVariant(base image.Image, variant int) string {
	noise := make([]byte, variantBytes)
	_, _ = rand.NewChaCha8([32]byte{byte(variant)}).Read(noise)
	name, _ := r.Push(base.With(fmt.Sprint("web:", variant), image.Layer{"/edition": {Text: string(noise)}}))
	return name
}

func (r *registryProxy) serve(t lab.T, host *sealed.Host) {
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

func (r *registryProxy) pass(ctx context.Context, to io.WriteCloser, from io.Reader) {
	defer to.Close()
	for buffer, passed := make([]byte, 32<<10), int64(0); ; {
		n, reading := from.Read(buffer)
		passed += int64(n)
		if r.hangs.Load() == 0 {
			passed = 0
		}
		for r.hangs.Load() > 0 && passed > r.bytesBeforeHang.Load() && ctx.Err() == nil {
			r.heldBack.Store(true)
			time.Sleep(tick)
		}
		if _, writing := to.Write(buffer[:n]); reading != nil || writing != nil {
			return
		}
	}
}
