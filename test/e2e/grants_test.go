package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const gatewayAddress = "198.51.100.1"

// twoClusters have the same addresses for pods, services and machines.
// Each is behind a router that translates, and the owner's passes one port on to n1.
func twoClusters(t *testing.T) (owner, other *lab.Cluster) {
	owner = lab.StartCluster(t,
		lab.ClusterOptions{Nodes: [][]string{{"--label", "role=front", "--public-address", gatewayAddress}, {"--label", "role=back"}}})
	other = lab.StartCluster(t, lab.ClusterOptions{Nodes: threeNodes[:1]})
	lab.Shell(t, owner.Host, "ip link add wan type veth peer name wan netns "+other.Host.Proc("ns/net"))
	for i, c := range []*lab.Cluster{owner, other} {
		c.Push(lab.Busybox(t))
		lab.Shell(t, c.Host, fmt.Sprintf(`ip address add 198.51.100.%d/24 dev wan; ip link set wan up; echo 1 >/proc/sys/net/ipv4/ip_forward
			nft 'table ip router {
				chain in { type nat hook prerouting priority -100; iifname wan tcp dport 7445 dnat to 192.0.2.11; }
				chain out { type nat hook postrouting priority 100; oifname wan masquerade; }
			}'`, i+1))
	}
	return owner, other
}

// echoes sends a word on a connection, and reads it back.
func echoes(conn net.Conn) error {
	word, answer := rand.Text(), make([]byte, 26)
	_ = conn.SetDeadline(time.Now().Add(lab.Timeout))
	if _, err := io.WriteString(conn, word); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, answer); err != nil || string(answer) != word {
		return fmt.Errorf("sent %s, and got %q: %w", word, answer, err)
	}
	return nil
}

// dialEcho waits until a pod has a connection that echoes.
func dialEcho(t *testing.T, pod *lab.Pod, address string) net.Conn {
	t.Helper()
	conn, err := dialUntil(t, pod, address, time.Now().Add(lab.Timeout))
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

// reset requires that an open connection is cut, or that a new one is refused, and neither left to time out.
func reset(t *testing.T, conn net.Conn, err error) {
	t.Helper()
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(lab.Timeout))
		_, err = conn.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v, want a reset", err)
	}
}

func TestAGrantLetsOneWorkloadOfAnotherClusterReachOnePort(t *testing.T) {
	t.Parallel()
	owner, other := twoClusters(t)
	const listens = `"listens": [{"name": "sql", "port": 5000}, {"name": "admin", "port": 5001}, {"name": "stats", "port": 5002, ` +
		`"protocol": "udp"}]`
	echo := func(name, where string, more ...string) string {
		return with(workload(name, shell("c", "nc -ll -p 5001 -e cat & nc -ll -p 5000 -e cat & "+stay,
			`"readiness": {"tcp": {"port": 5000}}`), append(more, listens)...), where)
	}
	db := owner.Pod(serve(owner.Zero, "db", echo("db", onBackNodes(1)))[0])
	identity := strings.TrimSpace(succeeds(t, other, "grant", "identity"))
	offer := func(name, to string, more ...string) string {
		return strings.TrimSpace(succeeds(t, owner,
			append([]string{"grant", "create", name, "--workload", "db", "--port", "sql", "--to", to, "--node", "n1"}, more...)...))
	}
	const connects = `{"grant": "billing"}, {"grant": "brief"}`
	contains(t, strings.Join(other.Plan(echo("shop", onFront, `"connects": [`+connects+`]`)).Warnings, "\n"),
		"opens nothing until a grant to shop is accepted as billing")
	shop := other.Pod(serve(other.Zero, "shop", echo("shop", onFront, `"connects": [`+connects+`]`))[0])
	stranger := caller(other, "stranger", connects)
	refused(t, shop, "billing:5000")

	given := offer("for-shop", identity+"/default/shop")
	contains(t, succeeds(t, other, "grant", "accept", "billing", given), "default/db")
	open := dialEcho(t, shop, "billing:5000")
	address := open.RemoteAddr().(*net.TCPAddr).IP.String()
	contains(t, succeeds(t, owner, "grant", "list"), "for-shop", "active", identity[:8]+"/default/shop", gatewayAddress+":7445")

	// A stranger's greeting of 16 KiB comes a byte at a time, beside all that follows.
	slow := apiEndpoint{"the gateway", "\x16\x03\x01\x40\x00", func() (net.Conn, error) {
		return other.Host.Dial(t.Context(), "tcp", gatewayAddress+":7445")
	}}
	var slowSenders sync.WaitGroup
	defer slowSenders.Wait()
	greeting := slow.open(t)
	slowSenders.Go(func() { slow.sendSlowly(t, greeting, "Slow: a") })

	t.Run("a long stream, closed one way first", func(t *testing.T) {
		conn, sent := dialEcho(t, shop, "billing.default.zero.internal:5000"), make([]byte, 4<<20)
		_, _ = rand.Read(sent)
		go func() {
			_, _ = conn.Write(sent)
			_ = conn.(*net.TCPConn).CloseWrite()
		}()
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("%d of %d bytes came back: %v", len(got), len(sent), err)
		}
	})
	t.Run("another workload", func(t *testing.T) {
		for _, target := range []string{"billing:5000", address + ":5000", "10.208.0.1:7444", gatewayAddress + ":7445"} {
			refused(t, stranger, target)
		}
		statusSays(other.For(t), []string{"stranger"}, "the grant billing is for the workload shop alone")
		conn, err := other.Nodes[0].Host.Dial(t.Context(), "tcp", address+":5000")
		reset(t, conn, err)
	})
	t.Run("another port", func(t *testing.T) {
		refused(t, shop, "billing:5001")
		refused(t, shop, db.Address.String()+":5000")
		statusSays(other.For(t), []string{"shop"}, "the grant billing is for the port 5000/tcp alone")
	})
	t.Run("the other way", func(t *testing.T) {
		for _, target := range []string{"shop:5000", "for-shop:5000", shop.Address.String() + ":5000", "198.51.100.2:7445"} {
			refused(t, db, target)
		}
		_, err := other.Nodes[0].Host.Dial(t.Context(), "tcp", "127.0.0.1:7445")
		reset(t, nil, err)
	})
	t.Run("bad input", func(t *testing.T) {
		contains(t, owner.CLI("grant", "accept", "mine", given).Stderr, "for another cluster")
		contains(t, other.CLI("grant", "accept", "mine", given[:len(given)-9]).Stderr, "cut short")
		contains(t, other.CLI("grant", "accept", "billing", given).Stderr, "already")
		contains(t, other.CLI("grant", "accept", "mine", given, "-n", "elsewhere").Stderr, "-n default")
		create := []string{"grant", "create", "x", "--workload", "db", "--to", identity + "/default/shop", "--port"}
		contains(t, owner.CLI(append(create, "stats")...).Stderr, "carries one TCP port", "sql and admin")
		contains(t, owner.CLI(append(create, "sql", "--to", "abc/default/shop")...).Stderr, "zero grant identity")
		contains(t, owner.CLI(append(create, "sql", "--address", "nowhere")...).Stderr, "HOST:PORT")
	})
	t.Run("expiry", func(t *testing.T) {
		// A grant may expire before a slow machine has used it.
		for ttl := 3; ; ttl *= 2 {
			brief := offer("brief", identity+"/default/shop", "--ttl", fmt.Sprint(ttl, "s"))
			other.CLI("grant", "accept", "brief", brief)
			conn, err := dialUntil(t, shop, "brief:5000", time.Now().Add(time.Duration(ttl)*time.Second))
			if err == nil {
				reset(t, conn, nil)
				break
			} else if ttl > 40 {
				t.Fatal(err)
			}
			owner.CLI("grant", "revoke", "brief")
			other.CLI("grant", "revoke", "brief")
		}
		conn, err := shop.Dial(t.Context(), "tcp", "brief:5000")
		reset(t, conn, err)
		contains(t, succeeds(t, owner, "grant", "list"), "expired")
	})
	t.Run("with no control and no agent", func(t *testing.T) {
		for _, c := range []*lab.Cluster{owner, other} {
			c.Kill(lab.Control)
			c.Nodes[0].Kill(lab.Agent)
		}
		if err := errors.Join(echoes(open), echoes(dialEcho(t, shop, "billing:5000"))); err != nil {
			t.Fatal(err)
		}
		owner.Nodes[0].Kill(lab.Keeper)
		reset(t, open, nil)
		owner.Nodes[0].StartAgent()
		other.Nodes[0].StartAgent()
		open = dialEcho(t, shop, "billing:5000")
		for _, c := range []*lab.Cluster{owner, other} {
			c.StartControl()
			c.WaitNode(c.Nodes[0], api.NodeReady)
		}
		if err := echoes(open); err != nil {
			t.Fatal(err)
		}
	})
	t.Run("revocation", func(t *testing.T) {
		open := dialEcho(t, shop, "billing:5000")
		contains(t, succeeds(t, owner, "grant", "revoke", "for-shop"), "Revoked")
		reset(t, open, nil)
		conn, err := shop.Dial(t.Context(), "tcp", "billing:5000")
		reset(t, conn, err)

		// The name comes back as another grant, which the old offer does not open. The caller's side can cut it too.
		again := offer("for-shop", identity+"/default/shop")
		conn, err = shop.Dial(t.Context(), "tcp", "billing:5000")
		reset(t, conn, err)
		succeeds(t, other, "grant", "revoke", "billing")
		succeeds(t, other, "grant", "accept", "billing", again)
		open = dialEcho(t, shop, "billing:5000")
		succeeds(t, other, "grant", "revoke", "billing")
		reset(t, open, nil)
	})
	owner.Delete("db")
	serve(owner.Zero, "db", echo("db", onBackNodes(0)))
	equal(t, "the grant of a deleted workload", lab.Call(owner.Zero, api.ListGrants, client.At("default"), api.None{}).Grants[1].State,
		"broken")
}

func dialUntil(t *testing.T, pod *lab.Pod, address string, deadline time.Time) (conn net.Conn, err error) {
	for ; ; time.Sleep(20 * time.Millisecond) {
		conn, err = pod.Dial(t.Context(), "tcp", address)
		if err == nil {
			t.Cleanup(func() { conn.Close() })
			err = echoes(conn)
		}
		if err == nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}
