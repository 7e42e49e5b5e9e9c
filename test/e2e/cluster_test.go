package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

var threeNodes = [][]string{
	{"--label", "role=front"},
	{"--label", "role=back", "--label", "zone=a"},
	{"--label", "role=back", "--label", "zone=b", "--port-range", "21000-21009"},
}

// startCluster gives a test three nodes that have busybox:lab.
func startCluster(t *testing.T, options lab.ClusterOptions) *lab.Cluster {
	t.Helper()
	options.Nodes = threeNodes
	c := lab.StartCluster(t, options)
	c.Push(lab.Busybox(t))
	return c
}

const (
	httpPort   = `{"name": "http", "port": 8080}`
	callsWeb   = `{"workload": "web", "port": "http"}`
	onFront    = `"settings": {"nodes": {"role": "front"}}`
	webURL     = "http://web:8080/"
	clearWords = "words-that-must-not-cross-in-the-clear"
)

func onBackNodes(replicas int) string {
	return fmt.Sprintf(`"settings": {"replicas": %d, "nodes": {"role": "back"}}`, replicas)
}

// httpd serves its host name on the port 8080, and lets the requests that it has end when it is stopped.
func httpd(name, listens string, more ...string) string {
	script := `mkdir /tmp/www; cd /tmp/www; hostname >index.html; yes ` + clearWords + ` | head -c 300000 >large; httpd -p 8080
		trap 'sleep 0.5; exit 0' TERM; sleep 1000 & wait`
	return workload(name, shell("c", script, `"readiness": {"tcp": {"port": 8080}}`), append(more, `"listens": [`+listens+`]`)...)
}

// caller starts an idle pod on n1.
func caller(c *lab.Cluster, name string, connects ...string) *lab.Pod {
	return c.Pod(serve(c.Zero, name, with(workload(name, shell("c", stay), `"connects": [`+strings.Join(connects, ",")+`]`), onFront))[0])
}

// answeredBy waits until the same units, and no others, answer a run of requests.
func answeredBy(t *testing.T, get func(context.Context, string) (string, error), url, name string, units ...api.Unit) {
	t.Helper()
	var want []string
	for _, unit := range units {
		want = append(want, name+"-"+unit.Key+"\n")
	}
	slices.Sort(want)
	lab.Eventually(t, func() error {
		var got []string
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			page, err := get(ctx, url)
			cancel()
			if err != nil {
				return err
			}
			got = append(got, page)
		}
		slices.Sort(got)
		if !slices.Equal(slices.Compact(got), want) {
			return fmt.Errorf("%s is answered by %q, not %q", url, got, want)
		}
		return nil
	})
}

// refused requires a reset or an unknown name, and not silence.
func refused(t *testing.T, pod *lab.Pod, address string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	conn, err := pod.Dial(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); !errors.Is(err, syscall.ECONNREFUSED) && (!ok || !lookup.IsNotFound) {
		t.Errorf("%s: got %v, want a refusal", address, err)
	}
}

// underLoad fails the test if any request fails while something happens. Each has its own look-up and connection.
func underLoad(t *testing.T, pod *lab.Pod, pause time.Duration, happen func(), urls ...string) {
	t.Helper()
	var clients sync.WaitGroup
	var done atomic.Bool
	defer clients.Wait()
	defer done.Store(true)
	for _, url := range urls {
		clients.Go(func() {
			for answered, last := 0, false; !last; answered++ {
				last = done.Load()
				if _, err := pod.Get(context.WithoutCancel(t.Context()), url); err != nil {
					t.Errorf("after %d answers: %v", answered, err)
					return
				}
				time.Sleep(pause)
			}
		})
	}
	happen()
}

// commander is a Zero or a cluster.
type commander interface {
	CLI(args ...string) lab.Result
	Fatalf(format string, args ...any)
}

func succeeds(t *testing.T, c commander, args ...string) string {
	t.Helper()
	result := c.CLI(args...)
	if result.Code != 0 {
		c.Fatalf("zero %s: %+v", strings.Join(args, " "), result)
	}
	return result.Stdout
}

func unitOn(units []api.Unit, node *lab.Node) api.Unit {
	return units[slices.IndexFunc(units, func(u api.Unit) bool { return u.Node == node.Name })]
}

func TestNoRequestFailsInARolloutAScaleDownOrADrain(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.ClusterOptions{})
	serve(c.Zero, "logs", with(workload("logs", shell("c", stay)), `"kind": "daemon"`))
	units := serve(c.Zero, "web", with(httpd("web", httpPort), onBackNodes(4)))
	client := caller(c, "client", callsWeb)
	answeredBy(t, client.Get, webURL, "web", units...)

	underLoad(t, client, 2*time.Millisecond, func() {
		serve(c.Zero, "web", with(httpd("web", httpPort, `"shm_mib": 8`), onBackNodes(4)))
		c.Scale("web", 2)
		units = c.WaitState("web", api.WorkloadReady)
		if units[0].Node == units[1].Node {
			t.Errorf("a scale-down left both units on %s", units[0].Node)
		}
		contains(t, succeeds(t, c, "node", "drain", "n2", "--wait"), "The node n2 is drained")
	}, webURL, webURL)

	units = c.WaitState("web", api.WorkloadReady)
	equal(t, "nodes", units[0].Node+" "+units[1].Node, "n3 n3")
	equal(t, "processes on the drained node", len(c.Nodes[1].PodProcesses()), 0)
	equal(t, "daemons", len(c.Units("logs")), 2)

	// With nowhere to go, pods stay and serve, and so does the daemon.
	succeeds(t, c, "node", "drain", "n3")
	c.Eventually(func() error {
		if reason := c.WaitNode(c.Nodes[2], api.NodeDraining).Reason; !strings.Contains(reason, "default/web cannot move") {
			return fmt.Errorf("the drain's reason is %q", reason)
		}
		return nil
	})
	result := c.CLI("node", "drain", "n3", "--timeout", "1s")
	contains(t, result.Stderr, "gave up waiting", "default/web cannot move", "zero node undrain")
	answeredBy(t, client.Get, webURL, "web", units...)
	equal(t, "the daemon", unitOn(c.Units("logs"), c.Nodes[2]).State, api.UnitReady)
	succeeds(t, c, "node", "undrain", "n3")
	succeeds(t, c, "node", "undrain", "n2")
	equal(t, "daemons", len(c.WaitState("logs", api.WorkloadReady)), 3)
}

// Control runs with its real timeouts here. The agents are those of the caller's node, and of the only unit of solo.
func TestNoRequestFailsWhileAPartIsDeadForAMinute(t *testing.T) {
	t.Parallel()
	var minutes sync.WaitGroup // not t.Parallel, since waiting must not take a turn from tests that work
	defer minutes.Wait()
	for _, part := range []string{"control", "agents"} {
		minutes.Go(func() { t.Run(part, func(t *testing.T) { killForAMinute(t, part) }) })
	}
}

func killForAMinute(t *testing.T, part string) {
	c := startCluster(t, lab.ClusterOptions{})
	c.Apply(with(httpd("solo", httpPort), `"settings": {"nodes": {"zone": "a"}}`))
	units := serve(c.Zero, "web", with(httpd("web", httpPort), onBackNodes(2)))
	solo := c.WaitState("solo", api.WorkloadReady)[0]
	client := caller(c, "client", callsWeb, `{"workload": "solo", "port": "http"}`)
	urls := []string{webURL, "http://solo:8080/", "http://" + solo.Key + ".solo:8080/"}
	answeredBy(t, client.Get, webURL, "web", units...)
	answeredBy(t, client.Get, urls[1], "solo", solo)

	underLoad(t, client, 50*time.Millisecond, func() {
		front, back := c.Nodes[0], c.Nodes[1]
		if part == "control" {
			c.Kill(lab.Control)
			time.Sleep(time.Minute)
			// n2 comes back last, so that the caller's node first hears from a control that n2 has not reported to.
			back.Kill(lab.Agent)
			c.StartControl()
			c.WaitNode(front, api.NodeReady)
			time.Sleep(time.Second)
		} else {
			back.Kill(lab.Agent)
			time.Sleep(15 * time.Second) // the caller's node hears that n2 is silent, and then loses its own agent
			front.Kill(lab.Agent)
			time.Sleep(time.Minute)
			front.StartAgent()
		}
		back.StartAgent()
		for _, n := range c.Nodes {
			c.WaitNode(n, api.NodeReady)
		}
		c.WaitState("web", api.WorkloadReady)
		equal(t, "the pod of solo", c.WaitState("solo", api.WorkloadReady)[0].Pod, solo.Pod)
	}, urls...)
}

func TestSilentReturningAndForgottenNodes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.ClusterOptions{ControlFlags: []string{"--silent-after", "4s", "--abandoned-after", "7s",
		"--certificate-lifetime", "3s"}})
	gone, stays := c.Nodes[1], c.Nodes[2]
	c.Apply(with(httpd("db", httpPort), `"stateful": true`, onBackNodes(2)))
	units := serve(c.Zero, "web", with(httpd("web", httpPort), onBackNodes(2)))
	db := unitOn(c.WaitState("db", api.WorkloadReady), gone)
	client := caller(c, "client", callsWeb, `{"workload": "db", "port": "http"}`)
	answeredBy(t, client.Get, webURL, "web", units...)
	replaced := c.Pod(unitOn(units, gone))

	c.Plug(gone, false)
	c.WaitNode(gone, api.NodeSilent)
	answeredBy(t, client.Get, "http://db:8080/", "db", unitOn(c.Units("db"), stays))
	units = c.WaitState("web", api.WorkloadReady)
	equal(t, "nodes", units[0].Node+" "+units[1].Node, "n3 n3")
	answeredBy(t, client.Get, webURL, "web", units...)
	contains(t, succeeds(t, c, "status", "db"), "Unit "+db.Key+": lost", "`zero node forget n2` releases the unit")

	// Its certificate has expired meanwhile.
	c.Plug(gone, true)
	c.WaitNode(gone, api.NodeReady)
	equal(t, "the stateful pod", unitOn(c.WaitState("db", api.WorkloadReady), gone).Pod, db.Pod)
	answeredBy(t, client.Get, "http://db:8080/", "db", c.Units("db")...)
	equal(t, "exec", output(t, c.Zero, "db", db, "hostname"), "db-"+db.Key)
	gone.Eventually(func() error {
		if slices.Contains(gone.Host.PIDs(), replaced.PID) {
			return errors.New("the replaced pod still runs")
		}
		return nil
	})

	contains(t, c.CLI("node", "forget", "n2", "--yes").Stderr, "zero node drain n2")
	gone.Kill(lab.Agent)
	c.WaitNode(gone, api.NodeSilent) // connecting may be over before it is seen
	contains(t, c.CLI("node", "forget", "n2").Stderr, "add --yes")
	succeeds(t, c, "node", "forget", "n2", "--yes")
	moved := c.WaitState("db", api.WorkloadReady)
	equal(t, "nodes", moved[0].Node+" "+moved[1].Node, "n3 n3")
	answeredBy(t, client.Get, "http://db:8080/", "db", moved...)
	gone.StartAgent()
	gone.Eventually(func() error {
		if !strings.Contains(gone.Output(), "forgotten") {
			return errors.New("the agent does not say that its node was forgotten")
		}
		return nil
	})
	equal(t, "lines of the list", strings.Count(succeeds(t, c, "node", "list"), "\n"), 3)
}
