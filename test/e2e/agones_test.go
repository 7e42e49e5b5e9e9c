package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const agonesService = "/agones.dev.sdk.SDK/"

func dialAgones(t *testing.T, pod *lab.Pod) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///[::1]:9357", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return pod.Dial(ctx, "tcp", address) }))
	must.Do(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// watchAgones opens a watch, and waits for its first state.
func watchAgones(ctx context.Context, conn *grpc.ClientConn) (grpc.ClientStream, error) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, agonesService+"WatchGameServer")
	if err != nil {
		return nil, err
	}
	_ = stream.SendMsg(&emptypb.Empty{}) // RecvMsg gives the cause
	return stream, stream.RecvMsg(&emptypb.Empty{})
}

func TestTheAgonesBridgeBoundsEachPodAndLeavesNothing(t *testing.T) {
	z, ctx := start(t), t.Context()
	serve(z, "plain", workload("plain", shell("main", stay)))
	equal(t, "bridges before any pod needs one", len(z.Running(lab.AgonesBridge)), 0)
	before := z.Resources()
	z.Apply(with(workload("arena", shell("main", stay), `"policy": {"agones": true}`), `"settings": {"replicas": 2}`))
	units := z.WaitUnits("arena", "to run", func(units []api.Unit) bool {
		return len(units) == 2 && len(units[0].Containers)*len(units[1].Containers) > 0 &&
			units[0].Containers[0].Ready && units[1].Containers[0].Ready
	})
	greedy, calm := z.Pod(units[0]), z.Pod(units[1])
	conn, neighbour, none := dialAgones(t, greedy), dialAgones(t, calm), &emptypb.Empty{}
	must.Do(t, conn.Invoke(ctx, agonesService+"GetGameServer", none, &emptypb.Empty{}))
	equal(t, "bridges", len(z.Running(lab.AgonesBridge)), 1)
	process := string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", z.PID(lab.AgonesBridge)))))
	contains(t, process, "CapEff:\t0000000000000000", "NoNewPrivs:\t1")
	equal(t, "files in its root", len(must.Get(os.ReadDir(fmt.Sprintf("/proc/%d/root", z.PID(lab.AgonesBridge))))), 0)

	large := wrapperspb.String(strings.Repeat("k", 300<<10))
	equal(t, "a large request", status.Code(conn.Invoke(ctx, agonesService+"SetLabel", large, none)), codes.ResourceExhausted)
	equal(t, "another message", status.Code(conn.Invoke(ctx, agonesService+"SetLabel", wrapperspb.Int64(1), none)), codes.InvalidArgument)
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	for range 64 {
		must.Get(watchAgones(watching, conn))
	}
	_, err := watchAgones(watching, conn)
	equal(t, "a stream too many", status.Code(err), codes.ResourceExhausted)
	answered := 0
	for range 40 {
		plain := must.Get(greedy.Dial(ctx, "tcp", "127.0.0.1:9358"))
		defer plain.Close()
		_, _ = io.WriteString(plain, "GET /gameserver HTTP/1.1\r\nHost: localhost\r\n\r\n") // it may be closed already
		if answer, err := http.ReadResponse(bufio.NewReader(plain), nil); err == nil {
			equal(t, "a call too many", answer.StatusCode, http.StatusTooManyRequests)
			answered++
		}
	}
	equal(t, "connections beside that of gRPC", answered, 31)

	watch := must.Get(watchAgones(ctx, neighbour))
	z.Kill(lab.Agent)
	must.Do(t, neighbour.Invoke(ctx, agonesService+"Ready", none, &emptypb.Empty{}))
	changed := &emptypb.Empty{}
	must.Do(t, watch.RecvMsg(changed))
	contains(t, string(changed.ProtoReflect().GetUnknown()), "Ready")
	z.WaitKey("arena", calm.Key, "ready", func(u api.Unit) bool { return u.State == api.UnitReady })

	z.Kill(lab.AgonesBridge)
	z.Eventually(func() error { return neighbour.Invoke(ctx, agonesService+"Allocate", none, &emptypb.Empty{}) })
	z.WaitKey("arena", calm.Key, "allocated", func(u api.Unit) bool { return u.Allocation != nil && u.Allocation.Self })
	must.Do(t, neighbour.Invoke(ctx, agonesService+"Ready", none, &emptypb.Empty{}))
	z.Delete("arena")
	z.WaitClean(before)
}

func TestAgonesIsServedToALocalProgram(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	l.must(os.WriteFile(l.path("wget"), must.Get(os.ReadFile(lab.Path(t, ".build/debian/busybox-static/bin/busybox"))), 0o755))
	const script = `call() { ./wget -qO- "$@" "http://127.0.0.1:$AGONES_SDK_HTTP_PORT/$path"; }
		path=allocate call --post-data {}; path=gameserver call; path=ready call --post-data {}; path=gameserver call; exit 7`
	cmd := l.local("--agones", "--", "sh", "-c", script)
	l.ends(cmd, 7)
	contains(t, string(must.Get(os.ReadFile(l.path("log")))), `"state":"Allocated"`, "unit.allocated", "unit.released",
		`"state":"Ready","address":"127.0.0.1"`, `"port":7777`)
}
