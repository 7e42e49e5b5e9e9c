package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/zero/zero/control/autoscale"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

const (
	sleeps = `"autoscale": {"min": 0, "max": 1, "idle_seconds": 1}`
	// wouldSleep is twice as long as such a service stays awake when nothing counts as a caller.
	wouldSleep = 2 * (time.Second + autoscale.ClosingTime)
)

// onBack gives a spec settings that keep its pods off the node n1, where callers are.
func onBack(spec, settings string) string {
	return with(spec, `"settings": {"nodes": {"role": "back"}, `+settings+`}`)
}

// cgiSite is a busybox httpd under a host name. Its /cgi-bin/run runs a script.
func cgiSite(name, public, script string, more ...string) string {
	run := fmt.Sprintf(`mkdir -p /tmp/www/cgi-bin; cd /tmp/www; hostname >index.html
		echo '#!/bin/sh
		printf "Content-Type: text/event-stream\r\n\r\n"; %s' >cgi-bin/run; chmod +x cgi-bin/run; httpd -p 8080; %s`, script, stay)
	return workload(name, shell("c", run, `"readiness": {"http": {"port": 8080}, "period_seconds": 1}`),
		append(more, `"listens": [{"name": "http", "port": 8080, "public": {"http": {"tls": "none", `+public+`}}}]`)...)
}

// askIngress asks a node's ingress, and gives the answer with its body unread.
func askIngress(ctx context.Context, n *lab.Node, url string) (*http.Response, error) {
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return n.Host.Dial(ctx, network, "127.0.0.1:80")
	}
	web := http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	return web.Do(must.Get(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
}

// ingressPage is an answer's status and body, or the error.
func ingressPage(t *testing.T, n *lab.Node, url string) string {
	response, err := askIngress(t.Context(), n, url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(body)))
}

func waitAsleep(z *lab.Zero, name string) {
	z.WaitWorkload(name, "to sleep", func(w api.Workload) bool { return w.Status.Asleep })
}

func podStarts(z *lab.Zero, name string) (count int) {
	for _, event := range z.Events(name) {
		if event.Type == unit.EventStarted {
			count++
		}
	}
	return count
}

// staysAwake fails the test if a workload's one pod is stopped or replaced.
func staysAwake(t *testing.T, z *lab.Zero, name string) {
	t.Helper()
	before := z.WaitState(name, api.WorkloadReady)
	time.Sleep(wouldSleep)
	after := z.Units(name)
	if len(before) != 1 || len(after) != 1 || after[0].State != api.UnitReady || after[0].Address != before[0].Address {
		t.Fatalf("%s did not stay awake: %s", name, z.Describe(name))
	}
}

// converse sends a line unless that is empty, and reads one.
func converse(t *testing.T, conn net.Conn, line string) string {
	t.Helper()
	must.Do(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	if line != "" {
		_, err := io.WriteString(conn, line+"\r\n")
		must.Do(t, err)
	}
	answer, err := bufio.NewReader(conn).ReadString('\n')
	must.Do(t, err)
	return strings.TrimSpace(answer)
}

func TestServicesScaleSleepAndWake(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.ClusterOptions{})
	c.Push(lab.Redis(t))
	c.Push(lab.Actor(t))
	checks := map[string]func(*testing.T, *lab.Cluster){
		"by HTTP":                 wakesByHTTP,
		"in a chain":              wakesInAChain,
		"a unit by its name":      wakesAUnitByName,
		"with a failing revision": refusesWhileFailing,
		"rising":                  risesWithLoad,
	}
	var all sync.WaitGroup // they mostly wait, so they need not take turns as parallel tests do
	for name, check := range checks {
		all.Go(func() { t.Run(name, func(t *testing.T) { check(t, c.For(t)) }) })
	}
	all.Wait()
	t.Run("by TCP, through restarts", func(t *testing.T) { wakesByTCP(t, c.For(t)) })
}

func wakesByHTTP(t *testing.T, c *lab.Cluster) {
	c.Apply(onBack(cgiSite("blog", `"hosts": ["blog.test"]`, `while echo tick; do sleep 1; done`), sleeps))
	waitAsleep(c.Zero, "blog") // though it is probed each second
	contains(t, c.CLI("status", "blog").Stdout, "ready, and asleep", "Autoscale: asleep until a request")

	stream, err := askIngress(t.Context(), c.Nodes[0], "http://blog.test/cgi-bin/run")
	must.Do(t, err)
	equal(t, "the stream's status", stream.StatusCode, http.StatusOK)
	staysAwake(t, c.Zero, "blog")
	stream.Body.Close()
	waitAsleep(c.Zero, "blog")
	equal(t, "starts, with the one that tried the revision", podStarts(c.Zero, "blog"), 2)

	// The requests come while the last unit stops.
	slowToStop := shell("slow", `trap 'sleep 2; exit 0' TERM; sleep 1000 & wait`)
	c.Apply(onBack(workload("crowd", `{"name": "c", "image": "actor:lab"}, `+slowToStop,
		`"listens": [{"name": "http", "port": 8080, "public": {"http": {"tls": "none", "hosts": ["crowd.test"]}}}]`),
		`"autoscale": {"min": 0, "max": 1, "idle_seconds": 3}`))
	c.WaitWorkload("crowd", "to stop its unit", func(w api.Workload) bool { return w.Status.Wanted == 0 })
	var callers sync.WaitGroup
	for range 1000 {
		callers.Go(func() { equal(t, "a caller's answer", ingressPage(t, c.Nodes[0], "http://crowd.test/"), "200 ") })
	}
	callers.Wait()
	equal(t, "starts for a thousand callers, with the one before", podStarts(c.Zero, "crowd"), 2)
}

// The back end speaks first.
func wakesInAChain(t *testing.T, c *lab.Cluster) {
	c.Apply(with(workload("greeter", shell("c", `nc -ll -p 2525 -e echo 220 hello & `+stay), `"listens": [{"name": "smtp", "port": 2525}]`),
		`"settings": {"nodes": {"zone": "a"}, `+sleeps+`}`))
	c.Apply(with(cgiSite("front", `"hosts": ["front.test"]`, `nc greeter 2525 </dev/null`, `"connects": [{"workload": "greeter"}]`),
		`"settings": {"nodes": {"zone": "b"}, `+sleeps+`}`))
	waitAsleep(c.Zero, "greeter")
	waitAsleep(c.Zero, "front")
	equal(t, "the answer", ingressPage(t, c.Nodes[0], "http://front.test/cgi-bin/run"), "200 220 hello")
}

func wakesAUnitByName(t *testing.T, c *lab.Cluster) {
	c.Apply(onBack(cgiSite("box", `"hosts": ["*.box.test"], "per_unit": true`, "true"), `"replicas": 0, "wake_on_connect": true`))
	for _, key := range []string{"ann", "bob", "eve"} {
		lab.Call(c.Zero, api.CreateUnit, lab.At("box"), api.NewUnit{Key: key, Stopped: true})
	}
	pod := caller(c, "visitor", `{"workload": "box"}`) // n1 has heard of the units by the time that this runs there
	equal(t, "by its host name", ingressPage(t, c.Nodes[0], "http://ann.box.test/"), "200 box-ann")
	contains(t, ingressPage(t, c.Nodes[0], "http://nobody.box.test/"), "404")
	c.Eventually(func() error { // a look-up waits only four seconds
		_, err := pod.Get(t.Context(), "http://bob.box:8080/")
		return err
	})
	equal(t, "starts", podStarts(c.Zero, "box"), 2)
}

func refusesWhileFailing(t *testing.T, c *lab.Cluster) {
	listens := `"listens": [{"name": "http", "port": 8080, "public": {"http": {"tls": "none", "hosts": ["fragile.test"]}}}]`
	c.Apply(onBack(workload("fragile", shell("c", "httpd -p 8080; "+stay), listens), sleeps))
	waitAsleep(c.Zero, "fragile")
	c.Apply(onBack(workload("fragile", shell("c", "sleep 1; exit 1"), listens), sleeps))
	began := time.Now()
	contains(t, ingressPage(t, c.Nodes[0], "http://fragile.test/"), "503")
	if held := time.Since(began); held >= ingress.DefaultLimits.Hold {
		t.Errorf("the request was held for %v, though its unit kept crashing", held)
	}
	c.Eventually(func() error {
		if listed := c.CLI("problems").Stdout; !strings.Contains(listed, "fragile") {
			return fmt.Errorf("the problems are %s", listed)
		}
		return nil
	})
	c.Delete("fragile")
}

func risesWithLoad(t *testing.T, c *lab.Cluster) {
	serve(c.Zero, "chat", onBack(cgiSite("chat", `"hosts": ["chat.test"]`, `while echo tick; do sleep 1; done`),
		`"autoscale": {"min": 1, "max": 5, "requests": 2}`))
	for _, n := range c.Nodes[:2] {
		n.Eventually(func() error {
			if got := ingressPage(t, n, "http://chat.test/"); !strings.HasPrefix(got, "200") {
				return fmt.Errorf("got %s", got)
			}
			return nil
		})
	}
	for i := range 5 {
		stream, err := askIngress(t.Context(), c.Nodes[i%2], "http://chat.test/cgi-bin/run")
		must.Do(t, err)
		defer stream.Body.Close()
	}
	c.Apply(onBack(workload("cruncher", shell("c", `trap 'exit 0' TERM; while :; do :; done`, `"limits": {"cpu": 0.05}`)),
		`"autoscale": {"min": 1, "max": 2, "cpu": 0.3}`))
	c.WaitWorkload("chat", "to have three units", func(w api.Workload) bool { return w.Status.Updated == 3 && w.Status.Wanted == 3 })
	contains(t, c.WaitWorkload("cruncher", "to have two units", func(w api.Workload) bool { return w.Status.Updated == 2 }).Status.Scaling,
		"CPU in use")
	c.Delete("cruncher")
}

func wakesByTCP(t *testing.T, c *lab.Cluster) {
	c.Apply(onBack(workload("cache", `{"name": "redis", "image": "redis:lab", "liveness": {"tcp": {"port": 6379}, "period_seconds": 1}}`,
		`"listens": [{"name": "redis", "port": 6379, "public": {"port": 6379}}]`), sleeps))
	pod, n1 := caller(c, "app", `{"workload": "cache"}`), c.Nodes[0]
	connect := func(dial func(context.Context, string, string) (net.Conn, error), address string) net.Conn {
		conn, err := dial(t.Context(), "tcp", address)
		must.Do(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	waitAsleep(c.Zero, "cache")

	// These are held while control is away, and served when it is back.
	c.Kill(lab.Control)
	inside, outside := connect(pod.Dial, "cache:6379"), connect(c.Host.Dial, n1.Address+":6379")
	c.StartControl()
	equal(t, "from a pod", converse(t, inside, "INCR visits"), ":1")
	equal(t, "from outside", converse(t, outside, "INCR visits"), ":2")

	n1.Kill(lab.Agent)
	n1.StartAgent()
	staysAwake(t, c.Zero, "cache")
	equal(t, "from a pod, after the agent's restart", converse(t, inside, "INCR visits"), ":3")
	equal(t, "from outside, after it", converse(t, outside, "INCR visits"), ":4")

	balanced := connect(pod.Dial, "cache:6379")
	inside.Close()
	outside.Close()
	staysAwake(t, c.Zero, "cache")
	equal(t, "through the kernel's balancer", converse(t, balanced, "INCR visits"), ":5")
	balanced.Close()
	waitAsleep(c.Zero, "cache")
}
