package containers

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"testing"

	version "github.com/containerd/containerd/api/services/version/v1"
	"github.com/containerd/containerd/v2/pkg/protobuf/types"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// dying answers its first call as a connection that breaks does.
type dying struct {
	version.UnimplementedVersionServer
	calls atomic.Int32
}

func (d *dying) Version(context.Context, *types.Empty) (*version.VersionResponse, error) {
	if d.calls.Add(1) == 1 {
		return nil, status.Error(codes.Unavailable, "error reading from server: EOF")
	}
	return &version.VersionResponse{}, nil
}

func TestConnectingOutlastsContainerdsDeath(t *testing.T) {
	dir, err := os.MkdirTemp("/tmp", "") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	daemon, server := Daemon{State: dir}, grpc.NewServer()
	listener, err := net.Listen("unix", daemon.Socket())
	if err != nil {
		t.Fatal(err)
	}
	version.RegisterVersionServer(server, new(dying))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	client, err := daemon.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	client.Close()
}
