package grant

import (
	"crypto/ed25519"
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

	"github.com/zero/zero/conformance/lab/sealed"
	"github.com/zero/zero/schemas/link"
)

func TestMain(m *testing.M) { sealed.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func key(name string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(fmt.Appendf(nil, "%32s", name))
}

// end is signed by one cluster under a name, and expects a name that another has signed.
func end(cluster, name, peerCluster, peerName string) link.GrantEnd {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}}
	return link.GrantEnd{
		ID: "g", Seed: key(name).Seed(), PeerKey: key(peerCluster).Public().(ed25519.PublicKey), PeerName: peerName,
		Certificate: must(x509.CreateCertificate(nil, template, &x509.Certificate{}, key(name).Public(), key(cluster))),
	}
}

// The caller's own cluster would stop all of these first. The owner must not depend on that.
func TestAGatewayJudgesCallersForItself(t *testing.T) {
	workload := must(net.Listen("tcp", "127.0.0.1:0"))
	defer workload.Close()
	var reached atomic.Int32
	go func() {
		for conn, err := workload.Accept(); err == nil; conn, err = workload.Accept() {
			reached.Add(1)
			go func() { _, _ = io.Copy(conn, conn) }()
		}
	}()
	var gateway Relay
	serve := func(served ...Served) {
		if err := gateway.Apply(State{Version: Version, Served: served}); err != nil {
			t.Fatal(err)
		}
	}
	dial := func(end link.GrantEnd) (net.Conn, error) {
		return (&called{config: must(configure(end))}).open(t.Context(), fmt.Sprint("127.0.0.1:", link.GrantPort))
	}
	good, served := end("b", "shop", "a", "db"), Served{end("a", "db", "b", "shop"), netip.MustParseAddrPort(workload.Addr().String())}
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
	open := must(dial(good))
	must(open.Write([]byte("x")))
	if must(open.Read(make([]byte, 1))); reached.Load() != 1 {
		t.Fatalf("the workload had %d connections", reached.Load())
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
	taken := must(net.Listen("tcp", fmt.Sprint(":", link.GrantPort)))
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
