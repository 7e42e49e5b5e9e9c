package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

const (
	front = `"nodes": {"role": "front"}`
	back  = `"nodes": {"role": "back"}`
)

// startWebCluster gives a test two nodes that have site:lab. The second trusts every client as a proxy.
func startWebCluster(t *testing.T, options lab.ClusterOptions) *lab.Cluster {
	t.Helper()
	options.Nodes = [][]string{{"--label", "role=front"}, {"--label", "role=back", "--trusted-proxy", "0.0.0.0/0"}}
	c := lab.StartCluster(t, options)
	c.Push(lab.Busybox(t))
	c.Push(lab.Site(t))
	return c
}

func awaitProxies(z *lab.Zero, want int) {
	z.Eventually(func() error {
		if running := z.Running(lab.Proxy); len(running) != want {
			return fmt.Errorf("want %d proxies, got %+v", want, running)
		}
		return nil
	})
}

func curl(t *testing.T, from *sealed.Host, args ...string) string {
	t.Helper()
	output, err := from.Command("curl", append([]string{"--silent", "--show-error", "--noproxy", "*"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("curl %q: %v: %s", args, err, output)
	}
	return string(output)
}

func TestHostNamesOnTwoNodes(t *testing.T) {
	t.Parallel()
	c := startWebCluster(t, lab.ClusterOptions{})
	serve(c.Zero, "idle", with(workload("idle", shell("c", stay)), onFront))
	for _, n := range c.Nodes {
		equal(t, "proxies before any host name", len(n.Running(lab.Proxy)), 0)
	}
	serve(c.Zero, "shop", webSite("shop", plainHost("shop.test"), back))
	serve(c.Zero, "api", webSite("api", plainHost("shop.test")+`, "path": "/api"`, front))
	for _, n := range c.Nodes {
		v := newWebClient(t, c.Host.Dial, n.Address, false)
		v.reaches(t, "http://shop.test/", "shop")
		v.reaches(t, "http://shop.test/api", "api")
	}
	for _, part := range []struct {
		name string
		test func(*testing.T, *lab.Cluster)
	}{
		{"routes", testRoutes}, {"streams", testStreams}, {"gRPC", testGRPC}, {"origin", testOrigin}, {"units", testUnitHosts},
		{"pods", testPodsAsVisitors}, {"confinement", testProxyConfinement}, {"slow request", testSlowRequest},
		{"readiness without control", testReadinessWithoutControl},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, c.For(t)) })
	}

	c.Delete("shop")
	c.Delete("api")
	for _, n := range c.Nodes {
		awaitProxies(n.Zero, 0)
		newWebClient(t, c.Host.Dial, n.Address, false).failsWith(t, "http://shop.test/", "connection refused")
	}
}

func testRoutes(t *testing.T, c *lab.Cluster) {
	for _, n := range c.Nodes {
		for _, http2 := range []bool{false, true} {
			v := newWebClient(t, c.Host.Dial, n.Address, http2)
			for path, name := range map[string]string{"/": "shop", "/apiary": "shop", "/api": "api", "/api/x?a=b;c": "api"} {
				answer := must.Get(v.ask("http://SHOP.test" + path))
				equal(t, "the answer", fmt.Sprint(answer.Workload, " ", answer.URI, " ", answer.BodyBytes), name+" "+path+" 5")
			}
			v.failsWith(t, "http://other.test/", "404")
			equal(t, "connections", v.dials.Load(), 2)
		}
	}
	n := c.Nodes[0]
	for _, loopback := range []string{"127.0.0.1", "[::1]"} {
		contains(t, curl(t, n.Host, "--resolve", "shop.test:80:"+loopback, "http://shop.test/"), `"Workload":"shop"`,
			`"X-Forwarded-For":["`+strings.Trim(loopback, "[]")+`"]`)
	}
	contains(t, curl(t, c.Host, "--http2-prior-knowledge", "--write-out", "HTTP/%{http_version}", "--resolve", "shop.test:80:"+n.Address,
		"http://shop.test/api"), `"Workload":"api"`, "HTTP/2")
	contains(t, succeeds(t, c, "status", "api"), "Served at http://shop.test/api\n")

	t.Log("a change of public.http replaces no pod, and a route with TLS redirects")
	before := serve(c.Zero, "blog", webSite("blog", plainHost("blog.test"), back))[0]
	after := serve(c.Zero, "blog", webSite("blog", `"hosts": ["news.test"]`, back))[0]
	equal(t, "the pod", after.Pod, before.Pod)
	newWebClient(t, c.Host.Dial, n.Address, false).failsWith(t, "http://blog.test/", "404")
	equal(t, "the redirect", curl(t, c.Host, "--output", "/dev/null", "--write-out", "%{http_code} %{redirect_url}",
		"--resolve", "news.test:80:"+n.Address, "http://news.test/a?b"), "308 https://news.test/a?b")
	c.Delete("blog")
}

func testStreams(t *testing.T, c *lab.Cluster) {
	for _, n := range c.Nodes {
		v := newWebClient(t, c.Host.Dial, n.Address, false)
		echoes, hangUp := v.openSocket(t, "shop.test")
		echoes()
		hangUp()
	}
	// Each event must arrive before the next is asked for, so none can wait in a buffer.
	for _, http2 := range []bool{false, true} {
		name := fmt.Sprint("events-", http2)
		serve(c.Zero, name, webSite(name, plainHost(name+".test"), back))
		v := newWebClient(t, c.Host.Dial, c.Nodes[0].Address, http2)
		v.reaches(t, "http://"+name+".test/", name)
		stream := must.Get(v.Get("http://" + name + ".test/events"))
		lines := bufio.NewReader(stream.Body)
		for i := 1; i <= 3; i++ {
			must.Get(v.Get("http://" + name + ".test/next")).Body.Close()
			equal(t, "the event", must.Get(lines.ReadString('\n'))+must.Get(lines.ReadString('\n')), fmt.Sprintf("data: %d\n\n", i))
		}
		stream.Body.Close()
		c.Delete(name)
	}
}

func testGRPC(t *testing.T, c *lab.Cluster) {
	serve(c.Zero, "rpc", with(workload("rpc", `{"name": "c", "image": "site:lab", "readiness": {"tcp": {"port": 9090}}}`,
		`"listens": [{"name": "grpc", "port": 9090, "public": {"http": {`+plainHost("rpc.test")+`, "h2c": true}}}]`), onBackNodes(1)))
	defer c.Delete("rpc")
	v := newWebClient(t, c.Host.Dial, c.Nodes[0].Address, true)
	v.failsWith(t, "http://rpc.test/", "415") // the pod's answer to what is not gRPC
	conn := must.Get(grpc.NewClient("passthrough:rpc.test", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return v.dial(ctx, "80") })))
	defer conn.Close()
	stream := must.Get(conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/lab.Site/Echo"))
	var echoed wrapperspb.StringValue
	for _, word := range []string{"one", "two", strings.Repeat("x", 1<<20)} {
		must.Do(t, stream.SendMsg(wrapperspb.String(word)))
		must.Do(t, stream.RecvMsg(&echoed))
		equal(t, "the echo is the same", echoed.GetValue() == word, true)
	}
	must.Do(t, stream.CloseSend())
	if err := stream.RecvMsg(&echoed); !errors.Is(err, io.EOF) {
		t.Errorf("the call ended with %v", err)
	}
	equal(t, "the trailer", fmt.Sprint(stream.Trailer().Get("echoed")), "[3]")
}

func testOrigin(t *testing.T, c *lab.Cluster) {
	forging := func(n *lab.Node) string {
		return curl(t, c.Host, "--interface", lab.PrivateAddress, "--resolve", "shop.test:80:"+n.Address, "http://shop.test/",
			"--header", "X-Forwarded-For: 2001:db8::7", "--header", "X-Forwarded-Proto: https", "--header", "X-Real-IP: 198.51.100.7")
	}
	contains(t, forging(c.Nodes[0]), `"X-Forwarded-For":["`+lab.PrivateAddress+`"]`, `"X-Real-Ip":["`+lab.PrivateAddress+`"]`,
		`"X-Forwarded-Proto":["http"]`, `"X-Forwarded-Host":["shop.test"]`)
	contains(t, forging(c.Nodes[1]), `"X-Forwarded-For":["2001:db8::7"]`, `"X-Real-Ip":["2001:db8::7"]`, `"X-Forwarded-Proto":["https"]`)
}

func testUnitHosts(t *testing.T, c *lab.Cluster) {
	units := serve(c.Zero, "box", webSite("box", plainHost("*.box.test")+`, "per_unit": true`, `"replicas": 3`))
	contains(t, succeeds(t, c, "status", "box"), "Served at http://KEY.box.test\n")
	for _, n := range c.Nodes {
		v := newWebClient(t, c.Host.Dial, n.Address, false)
		for _, unit := range units {
			v.reaches(t, "http://"+unit.Key+".box.test/", "box")
			for range 5 {
				equal(t, "the unit", must.Get(v.ask("http://"+unit.Key+".box.test/")).Key, unit.Key)
			}
		}
		v.failsWith(t, "http://absent.box.test/", "404")
	}
	c.Delete("box")
}

func testPodsAsVisitors(t *testing.T, c *lab.Cluster) {
	own, other := c.Nodes[1], c.Nodes[0]
	start := func(node string, connects ...string) *lab.Pod {
		return c.Pod(serve(c.Zero, "visitor", with(workload("visitor", shell("c", stay), `"connects": [`+strings.Join(connects, ",")+`]`),
			`"settings": {`+node+`}`))[0])
	}
	pod := start(back)
	for _, n := range c.Nodes {
		refused(t, pod, n.Address+":80")
	}

	t.Log("connects open that workload's routes alone, at any node's address")
	start(back, `{"workload": "api", "port": "http"}`, `{"workload": "shop", "port": "grpc"}`)
	var kept *webClient
	for _, n := range []*lab.Node{other, own} {
		kept = newWebClient(t, pod.Dial, n.Address, false)
		answer := must.Get(kept.ask("http://shop.test/api", "X-Forwarded-For", "198.51.100.7"))
		equal(t, "the client", answer.Header.Get("X-Forwarded-For"), pod.Address.String())
		newWebClient(t, pod.Dial, n.Address, false).failsWith(t, "http://shop.test/", "403")
	}

	t.Log("a pod that may reach a node's address may use every route")
	start(back, `{"internet": true}`)
	must.Get(kept.ask("http://shop.test/"))
	equal(t, "connections", kept.dials.Load(), 1)
	start(back, `{"cidr": "`+own.Address+`/32", "ports": [{"port": 443}]}`, `{"workload": "api"}`)
	kept.failsWith(t, "http://shop.test/", "403")
	c.Delete("visitor")

	t.Log("a pod is no trusted proxy when it comes with its node's address either")
	pod = start(front, `{"cidr": "`+own.Address+`/32"}`)
	answer := must.Get(newWebClient(t, pod.Dial, own.Address, false).ask("http://shop.test/", "X-Forwarded-For", "198.51.100.7"))
	equal(t, "the client", answer.Header.Get("X-Forwarded-For"), other.Address)
	c.Delete("visitor")
}

func testProxyConfinement(t *testing.T, c *lab.Cluster) {
	n := c.Nodes[0]
	proxy := n.Running(lab.Proxy)[0]
	dir := fmt.Sprint("/proc/", proxy.PID)
	for _, thread := range must.Get(os.ReadDir(dir + "/task")) {
		contains(t, string(must.Get(os.ReadFile(dir+"/task/"+thread.Name()+"/status"))), "NoNewPrivs:\t1", "Groups:\t \n",
			fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d", proxy.UID), fmt.Sprintf("Gid:\t%d\t%[1]d\t%[1]d\t%[1]d", proxy.UID),
			"CapInh:\t0000000000000000", "CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000")
	}
	contains(t, strings.Join(strings.Fields(string(must.Get(os.ReadFile(dir+"/limits")))), " "), "Max core file size 0 0")
	equal(t, "files in its root", len(must.Get(os.ReadDir(dir+"/root"))), 0)
	for _, process := range n.PodProcesses() {
		if first := process.UID &^ 0xffff; proxy.UID == 0 || proxy.UID >= first && proxy.UID <= first+0xffff {
			t.Errorf("the proxy's user %d is root, or in the range of %+v", proxy.UID, process)
		}
	}

	serveClientAddress(t, n.Host, "127.0.0.1:8099")
	local, remote := c.Units("api")[0].Address.String(), c.Units("shop")[0].Address.String()
	asProxy := func(url string) string {
		id := fmt.Sprint(proxy.UID)
		output, _ := n.Host.Command("setpriv", "--reuid", id, "--regid", id, "--clear-groups",
			"curl", "--disable", "--silent", "--noproxy", "*", "--output", "/dev/null", "--write-out", "%{exitcode}", url).Output()
		return string(output)
	}
	const connected, cannotConnect = "0", "7"
	for address, want := range map[string]string{
		local + ":8080": connected, remote + ":8080": connected,
		local + ":9090": cannotConnect, remote + ":9090": cannotConnect, "127.0.0.1:8099": cannotConnect,
	} {
		equal(t, "curl's exit code for "+address, asProxy("http://"+address), want)
	}
	for _, address := range []string{local + ":9090", "127.0.0.1:8099"} { // other users of the node reach them
		must.Get(n.Host.Dial(t.Context(), "tcp", address)).Close()
	}
}

// The pod exits at once on SIGTERM, and the request comes through another node.
func testSlowRequest(t *testing.T, c *lab.Cluster) {
	unit := serve(c.Zero, "slow", webSite("slow", plainHost("slow.test"), back))[0]
	v := newWebClient(t, c.Host.Dial, c.Nodes[0].Address, false)
	v.reaches(t, "http://slow.test/", "slow")
	answered := make(chan error)
	go func() {
		_, err := v.ask("http://slow.test/held")
		answered <- err
	}()
	c.WaitLog("slow", unit.Key, "", "holding a request")
	c.Scale("slow", 0)
	v.failsWith(t, "http://slow.test/", "503")

	t.Log("other pods start and stop meanwhile, for longer than a stop waits for confirmations")
	c.Apply(with(workload("nap", shell("c", "sleep 2")), `"kind": "job"`))
	serve(c.Zero, "quick", webSite("quick", plainHost("quick.test"), back))
	c.Delete("quick")
	c.WaitState("nap", api.WorkloadSucceeded)
	c.NodeOf(unit).For(t).Get(unit, 8080, "/next")
	must.Do(t, <-answered)
	c.Delete("slow")
}

// Nobody tells the node that takes the requests, so the unit's own node must refuse them.
func testReadinessWithoutControl(t *testing.T, c *lab.Cluster) {
	serve(c.Zero, "moody", onBack(cgiSite("moody", `"hosts": ["moody.test"]`, `rm -f /tmp/www/index.html`), `"replicas": 1`))
	awaitStatus := func(path, status string) {
		c.Eventually(func() error {
			if got := ingressPage(t, c.Nodes[0], "http://moody.test"+path); !strings.HasPrefix(got, status) {
				return fmt.Errorf("got %q for %s, want %s", got, path, status)
			}
			return nil
		})
	}
	awaitStatus("/", "200")
	c.Kill(lab.Control)
	awaitStatus("/cgi-bin/run", "200") // which fails its readiness check from now on
	awaitStatus("/cgi-bin/run", "502")
	c.StartControl()
	awaitStatus("/cgi-bin/run", "503")
	c.Delete("moody")
}
