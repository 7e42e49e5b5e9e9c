package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/pebble"
)

// httpsSite is a spec whose one unit is on n1. Members go into its public.http.
func httpsSite(name, members string) string {
	return with(httpd(name, `{"name": "http", "port": 8080, "public": {"http": {`+members+`}}}`), onFront)
}

// visitor is a client outside the cluster that trusts one CA.
type visitor struct {
	c  *lab.Cluster
	ca string
}

func (v visitor) tlsConfig(host string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(v.ca))
	return &tls.Config{ServerName: host, RootCAs: roots}
}

// curl asks a node for a page over plain HTTP, follows the redirect, and gives the page with the final URL and protocol.
func (v visitor) curl(n *lab.Node, host string) (string, error) {
	file := filepath.Join(v.c.Host.Dir, "ca.pem")
	if err := os.WriteFile(file, []byte(v.ca), 0o644); err != nil {
		return "", err
	}
	cmd := v.c.Host.Command("curl", "-fsSL", "--noproxy", "*", "--connect-to", "::"+n.Address+":", "--cacert", file,
		"-w", "%{url_effective} HTTP/%{http_version}", "http://"+host+"/")
	said, err := cmd.CombinedOutput()
	return string(said), err
}

// requirePage lets no handshake fail, since a workload that is ready has its certificate on every node.
func (v visitor) requirePage(t *testing.T, workload, host string) {
	t.Helper()
	for _, n := range v.c.Nodes {
		v.c.For(t).Eventually(func() error { // the unit's readiness may be on its way to the node
			said, err := v.curl(n, host)
			if err != nil && strings.Contains(said, "SSL") {
				t.Fatalf("%s at %s: %s", host, n.Name, said)
			}
			if err != nil || !strings.HasPrefix(said, workload+"-") || !strings.HasSuffix(said, "https://"+host+"/ HTTP/2") {
				return fmt.Errorf("%s at %s: %v: %s", host, n.Name, err, said)
			}
			return nil
		})
	}
}

func (v visitor) leaf(ctx context.Context, n *lab.Node, host string) (*x509.Certificate, error) {
	conn, err := v.c.Host.Dial(ctx, "tcp", n.Address+":443")
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	secure := tls.Client(conn, v.tlsConfig(host))
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return secure.ConnectionState().PeerCertificates[0], nil
}

func (v visitor) awaitAnother(t *testing.T, host string, old *x509.Certificate) {
	t.Helper()
	for _, n := range v.c.Nodes {
		v.c.For(t).Eventually(func() error {
			leaf, err := v.leaf(t.Context(), n, host)
			must.Do(t, err) // no handshake may fail meanwhile
			if leaf.Equal(old) {
				return errors.New(n.Name + " serves the old certificate")
			}
			return nil
		})
	}
}

func TestHostNamesGetCertificatesThatRealClientsAccept(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t, lab.ClusterOptions{PostgreSQL: true, Nodes: [][]string{{"--label", "role=front"}, nil}})
	cluster.Push(lab.Busybox(t))
	authority := pebble.StartFor(t, cluster.Zero, pebble.Options{})
	public, other := visitor{cluster, authority.Root}, cluster.Nodes[1]
	otherNode := pebble.Port80(cluster.Host, other.Address)
	deploy := func(t *testing.T, spec string) string {
		t.Helper()
		result := applyAndWait(cluster.Zero.For(t), spec)
		if result.Code != 0 {
			t.Fatalf("%+v", result)
		}
		return result.Stdout
	}

	t.Run("a wrong record, and then one that leads to a node without the pod", func(t *testing.T) {
		c, shop := cluster.For(t), httpsSite("shop", `"hosts": ["shop.example.com"]`)
		result := applyAndWait(c.Zero, shop)
		equal(t, "the apply fails", result.Code != 0, true)
		contains(t, result.Stdout, "TLS:     shop.example.com, from "+authority.Directory)
		contains(t, result.Stderr, "shop is stalled: shop.example.com has no certificate")
		contains(t, succeeds(t, c, "status", "shop"), "could not resolve", "zero certificate retry shop.example.com", "next try in")
		authority.Point("shop.example.com", otherNode)
		contains(t, succeeds(t, c, "certificate", "retry", "shop.example.com"), "is being ordered")
		deploy(t, shop)
		public.requirePage(t, "shop", "shop.example.com")
		_, err := public.leaf(t.Context(), other, "unknown.example.com")
		contains(t, fmt.Sprint(err), "remote error")
		equal(t, "orders", authority.Count(pebble.NewOrder), 2)
	})

	t.Run("renewal by ARI", func(t *testing.T) {
		old := must.Get(public.leaf(t.Context(), other, "shop.example.com"))
		authority.Advise(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: old.Raw}), time.Now().Add(-time.Hour), time.Now())
		succeeds(t, cluster.For(t), "certificate", "retry", "shop.example.com")
		public.awaitAnother(t, "shop.example.com", old)
		contains(t, authority.Log(), "is a replacement of")
	})

	t.Run("a wildcard", func(t *testing.T) {
		authority.Delegate("_acme-challenge.box.example.com", func(ctx context.Context) (net.Conn, error) {
			return other.Host.Dial(ctx, "udp", lab.ControlAddress+":53")
		})
		contains(t, deploy(t, httpsSite("box", `"hosts": ["*.box.example.com"]`)),
			"_acme-challenge.box.example.com. NS zero-control.box.example.com.", "zero-control.box.example.com. A "+lab.ControlAddress)
		public.requirePage(t, "box", "any.box.example.com")
	})

	t.Run("a local name", func(t *testing.T) {
		deploy(t, httpsSite("local", `"hosts": ["shop.internal"]`))
		visitor{cluster, succeeds(t, cluster.For(t), "certificate", "ca")}.requirePage(t, "local", "shop.internal")
		said, _ := public.curl(other, "shop.internal")
		contains(t, said, "SSL certificate")
	})

	t.Run("a secret", func(t *testing.T) {
		c, from, until := cluster.For(t), time.Now().Add(-time.Hour), time.Now().Add(2000*time.Hour)
		first, firstKey := lab.SelfSigned(from, until, "own.example.com")
		second, secondKey := lab.SelfSigned(from, until, "own.example.com")
		c.PutSecret("own", []byte(first+firstKey))
		deploy(t, httpsSite("own", `"hosts": ["own.example.com"], "tls": {"secret": "own"}`))
		c.PutSecret("own", []byte(second+firstKey))
		visitor{cluster, first}.requirePage(t, "own", "own.example.com")
		both := visitor{cluster, first + second}
		old := must.Get(both.leaf(t.Context(), other, "own.example.com"))
		c.PutSecret("own", []byte(second+secondKey))
		both.awaitAnother(t, "own.example.com", old)
		log := must.Get(os.ReadFile(c.LogFile()))
		contains(t, string(log), "a certificate has been issued")
		equal(t, "a key in control's log", strings.Contains(string(log), "PRIVATE KEY"), false)
	})

	t.Run("gRPC", func(t *testing.T) {
		c := cluster.For(t)
		c.Push(lab.Busybox(t).With("grpc:lab", image.Layer{"/server": {From: lab.Path(t, ".build/grpcserver"), Mode: 0o755}}))
		authority.Point("rpc.example.com", otherNode)
		deploy(t, workload("rpc", `{"name": "c", "image": "grpc:lab", "command": ["/server"]}`,
			`"listens": [{"name": "grpc", "port": 8080, "public": {"http": {"hosts": ["rpc.example.com"], "h2c": true}}}]`))
		conn := must.Get(grpc.NewClient("passthrough:rpc.example.com",
			grpc.WithTransportCredentials(credentials.NewTLS(public.tlsConfig(""))),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
				return c.Host.Dial(ctx, "tcp", other.Address+":443")
			})))
		defer conn.Close()
		health := grpc_health_v1.NewHealthClient(conn)
		c.Eventually(func() error {
			_, err := health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
			return err
		})
		_, err := health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "other"})
		equal(t, "the status in the trailers", status.Code(err), codes.NotFound)
	})

	t.Run("a failover in mid-order", func(t *testing.T) {
		c, reached := cluster.For(t), make(chan struct{})
		awaitKnown(c, c.AddStandby())
		active, epoch := c.WaitControls(0, 1)
		orders, reach := authority.Count(pebble.NewOrder), sync.OnceFunc(func() { close(reached) })
		authority.Point("late.example.com", otherNode)
		authority.Intercept(func(step string, w http.ResponseWriter, r *http.Request, next http.Handler) {
			if step != pebble.Validate {
				next.ServeHTTP(w, r)
				return
			}
			_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice that its client has gone
			reach()
			<-r.Context().Done()
		})
		c.Apply(httpsSite("late", `"hosts": ["late.example.com"]`))
		select {
		case <-reached:
		case <-time.After(lab.Timeout):
			t.Fatalf("no validation was asked for: %s", c.Describe("late"))
		}
		authority.Intercept(nil)
		active.Signal(syscall.SIGKILL)
		public.requirePage(t, "shop", "shop.example.com")
		c.WaitControls(epoch, 0)
		c.WaitState("late", api.WorkloadReady)
		public.requirePage(t, "late", "late.example.com")
		equal(t, "orders for the name", authority.Count(pebble.NewOrder)-orders, 1)
	})
}
