package grant

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) {
	openTimeout = time.Minute // on a busy machine too, only a full lobby drops a connection
	sealed.Main(m)
}

func key(name string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(fmt.Appendf(nil, "%32s", name))
}

// end is signed by one cluster under a name, and expects a name that another has signed.
func end(cluster, name, peerCluster, peerName string) link.GrantEnd {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}}
	return link.GrantEnd{
		ID: "g", Seed: key(name).Seed(), PeerKey: key(peerCluster).Public().(ed25519.PublicKey), PeerName: peerName,
		Certificate: must.Get(x509.CreateCertificate(nil, template, &x509.Certificate{}, key(name).Public(), key(cluster))),
	}
}

// The caller's own cluster would stop all of these first. The owner must not depend on that.
func TestAGatewayJudgesCallersForItself(t *testing.T) {
	workload := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer workload.Close()
	var reached atomic.Int32
	go func() {
		for conn, err := workload.Accept(); err == nil; conn, err = workload.Accept() {
			reached.Add(1)
			go func() { _, _ = io.Copy(conn, conn) }()
		}
	}()
	var gateway Relay
	if gateway.HasConnections() {
		t.Error("an idle relay would hold an upgrade back")
	}
	serve := func(served ...Served) {
		if err := gateway.Apply(State{Version: Version, Served: served}); err != nil {
			t.Fatal(err)
		}
	}
	dial := func(end link.GrantEnd) (net.Conn, error) {
		return (&called{config: must.Get(tlsConfig(end))}).open(t.Context(), fmt.Sprint("127.0.0.1:", link.GrantPort))
	}
	good, served := end("b", "shop", "a", "db"),
		Served{end("a", "db", "b", "shop"), netip.MustParseAddrPort(workload.Addr().String())}
	serve(served)
	defer serve()

	unknown, keyless := good, good
	unknown.ID, keyless.Seed = "h", key("other").Seed()
	for name, bad := range map[string]link.GrantEnd{
		"another workload": end("b", "other", "a", "db"), "another cluster": end("c", "shop", "a", "db"), "another grant": unknown,
		"a certificate without its key": keyless, "a caller that expects another owner": end("b", "shop", "c", "db"),
	} {
		if _, err := dial(bad); err == nil {
			t.Errorf("%s got through", name)
		}
	}
	open := must.Get(dial(good))
	must.Get(open.Write([]byte("x")))
	must.Get(open.Read(make([]byte, 1)))
	if reached.Load() != 1 {
		t.Fatalf("the workload had %d connections", reached.Load())
	}
	if !gateway.HasConnections() {
		t.Error("the open connection is not counted, so an upgrade would cut it")
	}
	serve()
	if _, err := open.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("after the revocation: %v", err)
	}

	served.ExpiresAt = time.Now()
	serve(served)
	if _, err := dial(good); err == nil {
		t.Error("an expired grant got through")
	}
}

func TestATakenPortIsReportedAndTriedAgain(t *testing.T) {
	taken := must.Get(net.Listen("tcp", fmt.Sprint(":", link.GrantPort)))
	var gateway Relay
	state := State{Version: Version, Served: []Served{{GrantEnd: end("a", "db", "b", "shop")}}}
	if err := gateway.Apply(state); err == nil || !strings.Contains(err.Error(), "7445") {
		t.Fatalf("got %v", err)
	}
	taken.Close()
	if err := errors.Join(gateway.Apply(state), gateway.Apply(State{Version: Version})); err != nil {
		t.Fatal(err)
	}
}

func TestSilentUnauthenticatedConnectionsKeepNoCallerOut(t *testing.T) {
	workload := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer workload.Close()
	var gateway Relay
	if err := gateway.Apply(State{Version: Version,
		Served: []Served{{end("a", "db", "b", "shop"), netip.MustParseAddrPort(workload.Addr().String())}}}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = gateway.Apply(State{Version: Version}) }()
	address, config := fmt.Sprint("127.0.0.1:", link.GrantPort), must.Get(tlsConfig(end("b", "shop", "a", "db")))
	slow := tls.Client(must.Get(net.Dial("tcp", address)), config)
	defer slow.Close()

	const surplus = 8
	stranger, dropped := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}, make(chan error, maxOpening+surplus)
	for range cap(dropped) {
		go func() {
			conn, err := stranger.Dial("tcp", address)
			if err == nil {
				defer conn.Close()
				_, err = conn.Read(make([]byte, 1))
			}
			dropped <- err
		}()
	}
	for range surplus + 1 {
		if <-dropped == nil {
			t.Fatal("a stranger was answered")
		}
	}
	if conn, err := (&called{config: config}).open(t.Context(), address); err != nil {
		t.Errorf("a caller that came after the strangers: %v", err)
	} else {
		conn.Close()
	}
	if _, err := slow.Read(make([]byte, 1)); err != nil {
		t.Errorf("a caller that came before them: %v", err)
	}
}

func TestAGrantThatExpiresWhileConnectionsAreCheckedIsCut(t *testing.T) {
	var gateway Relay
	grant := end("a", "db", "b", "shop")
	ctx, done, _ := gateway.admit("served", func() bool {
		allowed := !expired(grant)
		time.Sleep(time.Until(grant.ExpiresAt))
		return allowed
	})
	defer done()
	grant.ExpiresAt = time.Now().Add(100 * time.Millisecond)
	if err := gateway.Apply(State{Version: Version, Served: []Served{{GrantEnd: grant}}}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = gateway.Apply(State{Version: Version}) }()
	select {
	case <-ctx.Done():
	case <-time.After(openTimeout):
		t.Error("the connection has outlived its grant")
	}
}
