package e2e

import (
	"bufio"
	"bytes"
	"encoding/pem"
	"encoding/xml"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/conformance"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

// runConformance runs the suite outside the repository, with no time limit but the suite's own.
func runConformance(t *testing.T, z *lab.Zero, args ...string) (stdout string, code int) {
	t.Helper()
	cmd := z.Command(append([]string{"conformance"}, args...)...)
	cmd.Dir = "/"
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	text, _ := cmd.Output()
	t.Logf("%s%s", &stderr, text)
	return string(text), cmd.ProcessState.ExitCode()
}

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// inventory is all that control holds and that the suite might leave.
func inventory(z *lab.Zero) string {
	text := z.CLI("namespace", "list", "--json").Stdout + z.CLI("image", "list", "--json").Stdout
	var nodes api.Nodes
	_ = json.Unmarshal([]byte(z.CLI("node", "list", "--json").Stdout), &nodes)
	for _, node := range nodes.Nodes {
		text += fmt.Sprintln(node.Name, node.Labels, node.Pods, node.ReservedMemoryMiB)
	}
	return text
}

func TestTheSuitePassesOnOneNodeAndLeavesNothing(t *testing.T) {
	t.Parallel()
	z := lab.Start(t, lab.Options{})
	before, junit := inventory(z), filepath.Join(z.Host.Dir, "junit.xml")
	text, code := runConformance(t, z, "--slow", "20", "--junit", junit)
	equal(t, "exit status", code, 0)
	contains(t, text, "21 of 21 checks passed", "time bounds widened 20 times", "a connection to a stopped unit, slowest: ",
		"ms (at most 10000)")
	var suite struct {
		Failures int        `xml:"failures,attr"`
		Cases    []struct{} `xml:"testcase"`
	}
	written, _ := os.ReadFile(junit)
	if err := xml.Unmarshal(written, &suite); err != nil || len(suite.Cases) != 21 || suite.Failures != 0 {
		t.Errorf("%v in %s", err, written)
	}
	equal(t, "after a run", inventory(z), before)

	node := decoded[api.Nodes](t, z.CLI("node", "list", "--json").Stdout).Nodes[0].Name
	cmd := z.Command("conformance", "--slow", "20", "--node", node, "--run", "drain")
	notes, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	first, _ := bufio.NewReader(notes).ReadString('\n')
	_, namespace, _ := strings.Cut(strings.Split(first, ",")[0], "namespace ")
	z.Eventually(func() error {
		units, err := client.Get(t.Context(), z.Client, api.ListUnits, client.At(namespace, "drain-before-kill"))
		if !slices.ContainsFunc(units.Units, func(u api.Unit) bool { return u.Allocation != nil }) {
			return fmt.Errorf("no unit is protected after %q: %v", first, err)
		}
		return nil
	})
	lab.Signal(t, cmd.Process.Pid, syscall.SIGINT)
	_ = cmd.Wait()
	equal(t, "exit status after Ctrl-C", cmd.ProcessState.ExitCode(), 130)
	equal(t, "after Ctrl-C", inventory(z), before)
	equal(t, "pods' processes", len(z.PodProcesses()), 0)

	for flag, want := range map[string]string{"--run=absent": "fast-refusal", "--run=(": "regular expression", "--slow=0.5": "from 1",
		"--slow=NaN": "from 1", "--node=absent": "absent"} {
		result := z.CLI("conformance", flag)
		equal(t, flag, result.Code, 1)
		contains(t, result.Stderr, want)
	}
	foreign := behindProxy(t, z, func(x exchange) { edit(x, func(list *api.Nodes) { list.Nodes[0].Host.Architecture = "riscv64" }) })
	contains(t, z.CLI("conformance", "--config", foreign).Stderr, "no node can run the checks", "check it with a zero for riscv64")
}

func TestTheSuitePassesOnThreeNodesAndPostgreSQL(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{PostgreSQL: true, Nodes: [][]string{nil, nil, nil}})
	before := inventory(c.Zero)
	text, code := runConformance(t, c.Zero, "--slow", "20", "--json")
	report := decoded[conformance.Report](t, text)
	equal(t, "the report", fmt.Sprint(code, report.Passed, len(report.Checks), report.Nodes, report.Slow), "0 true 21 [n1 n2 n3] 20")
	equal(t, "checks skipped", report.Skipped(), 0)
	contains(t, fmt.Sprint(report.Checks), "nodes that call: 3", "nodes whose proxy is called: 3")

	var nodes sync.Map
	config := behindProxy(t, c.Zero, func(x exchange) {
		if x.is("GET", "/forward") {
			nodes.Store(x.units(c.Zero)[0].Node, true)
		}
		x.pass()
	})
	_, code = runConformance(t, c.Zero, "--slow", "20", "--config", config, "--node", "n3", "--run", "^variables$")
	equal(t, "exit status with --node", code, 0)
	for node := range nodes.Range {
		equal(t, "a pod's node", node, "n3")
	}
	equal(t, "after both runs", inventory(c.Zero), before)
}

// exchange is a request to the API that a proxy has caught.
type exchange struct {
	http.ResponseWriter
	*http.Request
	upstream http.Handler
}

func (x exchange) is(method, suffix string) bool {
	return x.Method == method && strings.HasSuffix(x.URL.Path, suffix)
}

func (x exchange) pass() { x.upstream.ServeHTTP(x.ResponseWriter, x.Request) }

// workload is NAMESPACE/NAME.
func (x exchange) workload() string {
	path := strings.Split(x.URL.Path, "/")
	return path[3] + "/" + path[5]
}

func (x exchange) units(z *lab.Zero) []api.Unit { return z.Units(x.workload()) }

// edit passes the request on, and changes a successful answer.
func edit[T any](x exchange, change func(*T)) {
	recorded := httptest.NewRecorder()
	x.upstream.ServeHTTP(recorded, x.Request)
	x.WriteHeader(recorded.Code)
	var answer T
	if recorded.Code >= 300 || json.Unmarshal(recorded.Body.Bytes(), &answer) != nil {
		_, _ = io.Copy(x.ResponseWriter, recorded.Body)
		return
	}
	change(&answer)
	_ = json.MarshalWrite(x.ResponseWriter, answer)
}

// behindProxy puts a proxy in front of the API, on control's host, and gives a config file that leads to it.
func behindProxy(t *testing.T, z *lab.Zero, handle func(exchange)) (path string) {
	text, _ := os.ReadFile(z.ConfigFile())
	config := decoded[api.ClientConfig](t, string(text))
	control, _ := url.Parse(config.URL)
	upstream := httputil.NewSingleHostReverseProxy(control)
	upstream.Transport = z.Client.HTTP().Transport
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The server closes its own body as the answer begins, which fails a transport that has yet to read that body's end.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		handle(exchange{w, r, upstream})
	}))
	proxy.Listener.Close()
	if err := sealed.InNetwork(z.Host.Proc("ns/net"), func() (err error) {
		proxy.Listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}); err != nil {
		t.Fatal(err)
	}
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	config.URL, config.CA = proxy.URL, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}))
	text, _ = json.Marshal(config)
	path = filepath.Join(z.Host.Dir, "proxy.json")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// processOfUnit finds a unit's process by its variables.
func processOfUnit(z *lab.Zero, u api.Unit) (pid int) {
	z.Eventually(func() error {
		for _, process := range z.PodProcesses() {
			if variables, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", process.PID)); bytes.Contains(variables,
				[]byte("ZAROZ_UNIT_ID="+u.ID)) {
				pid = process.PID
				return nil
			}
		}
		return fmt.Errorf("the unit %s has no process", u.Key)
	})
	return pid
}

func TestEachBrokenGuaranteeFailsItsCheck(t *testing.T) {
	t.Parallel()
	z := lab.Start(t, lab.Options{})
	before := inventory(z)
	plant := func(t *testing.T, chain, rule string) {
		lab.Shell(t, z.Host, fmt.Sprintf("nft 'add table ip planted; add chain ip planted c { %s; }; add rule ip planted c %s'",
			chain, rule))
		t.Cleanup(func() { lab.Shell(t, z.Host, "nft delete table ip planted") })
	}
	// when has something done once, before the first request of a kind goes on.
	when := func(method, suffix string, do func(exchange)) func(exchange) {
		var once sync.Once
		return func(x exchange) {
			if x.is(method, suffix) {
				once.Do(func() { do(x) })
			}
			x.pass()
		}
	}
	// ignoreStops answers as if a unit had stopped.
	ignoreStops := func(*testing.T, *lab.Zero) func(exchange) {
		return func(x exchange) {
			if x.is("POST", "/stop") {
				_ = json.MarshalWrite(x.ResponseWriter, api.Unit{State: api.UnitStopped})
			} else {
				x.pass()
			}
		}
	}
	for _, c := range []struct {
		checks, failure string
		breakIt         func(*testing.T, *lab.Zero) func(exchange)
	}{
		{"ready-means-ready ingress-ready", "before it was ready", func(t *testing.T, z *lab.Zero) func(exchange) {
			return when("GET", "/forward", func(x exchange) {
				u := x.units(z)[0]
				if err := os.WriteFile(fmt.Sprintf("/proc/%d/root/zaroz/signals/ready", processOfUnit(z, u)), nil, 0o644); err != nil {
					t.Error(err)
				}
				z.WaitKey(x.workload(), u.Key, "ready by a planted file", inState(api.UnitReady))
			})
		}},
		{"allocate-is-atomic ingress-allocate", "given to two callers", func(*testing.T, *lab.Zero) func(exchange) {
			var once sync.Once
			var first api.Allocation
			return func(x exchange) {
				if !x.is("POST", "/allocations") {
					x.pass()
					return
				}
				edit(x, func(held *api.Allocation) {
					once.Do(func() { first = *held })
					held.Unit = first.Unit
				})
			}
		}},
		{"drain-before-kill ingress-drain", "before its deadline", func(t *testing.T, z *lab.Zero) func(exchange) {
			return when("POST", "/stop", func(x exchange) {
				u := x.units(z)[0]
				lab.Signal(t, processOfUnit(z, u), syscall.SIGKILL)
				z.WaitUnits(x.workload(), "to notice", func(units []api.Unit) bool {
					return units[0].Pod != u.Pod || units[0].State != api.UnitReady
				})
			})
		}},
		{"stopped-costs-nothing ingress-stopped", "still answers", ignoreStops},
		{"ingress-balancing", "still got an answer", ignoreStops},
		{"ingress-refusal", "to a stopped unit was not refused at once", func(*testing.T, *lab.Zero) func(exchange) {
			return func(x exchange) {
				if x.is("POST", "/units") { // the unit that should be stopped runs
					x.Body, x.ContentLength = io.NopCloser(strings.NewReader(`{"key": "stopped"}`)), -1
				}
				x.pass()
			}
		}},
		{"fast-refusal", "not refused at once", func(t *testing.T, _ *lab.Zero) func(exchange) {
			plant(t, "type filter hook output priority 0", `oifname "zv*" tcp flags & rst == rst drop`)
			return exchange.pass
		}},
		{"out-of-load-balancing", "still got an answer", func(t *testing.T, z *lab.Zero) func(exchange) {
			return when("POST", "/caller/apply", func(x exchange) {
				leaving := z.Units(strings.Replace(x.workload(), "caller", "out-of-load-balancing", 1))[0]
				plant(t, "type nat hook prerouting priority -120", fmt.Sprintf("tcp dport 7000 numgen inc mod 2 0 dnat to %s",
					leaving.Address))
			})
		}},
		{"events-never-skip", "the event 12 follows 10", func(*testing.T, *lab.Zero) func(exchange) {
			return func(x exchange) {
				if !x.is("GET", "/events") {
					x.pass()
					return
				}
				edit(x, func(page *api.Events) {
					page.Events = slices.DeleteFunc(page.Events, func(e unit.Event) bool { return e.Sequence == 11 })
				})
			}
		}},
	} {
		for check := range strings.FieldsSeq(c.checks) {
			t.Run(check, func(t *testing.T) {
				z := z.For(t)
				text, code := runConformance(t, z, "--json", "--slow", "4", "--run", check, "--config", behindProxy(t, z, c.breakIt(t, z)))
				report := decoded[conformance.Report](t, text)
				equal(t, "the outcome", fmt.Sprint(code, report.Passed, len(report.Checks), report.Error), "1 false 1")
				contains(t, fmt.Sprint(report.Checks), c.failure)
				equal(t, "after a failure", inventory(z), before)
			})
		}
	}
}

func TestTheSuiteLeavesPort80ToWhoeverHasIt(t *testing.T) {
	z := start(t)
	skips := func(why string, args ...string) {
		t.Helper()
		text, code := runConformance(t, z, append(args, "--slow", "20", "--run", "ingress-ready")...)
		equal(t, "exit status", code, 0)
		contains(t, text, "skip  ingress-ready: ", why, "0 of 0 checks passed", "1 could not run")
	}
	skips("--no-ingress", "--no-ingress")
	other := must.Get(z.Host.Listen("tcp", "127.0.0.1:80"))
	skips("another program has port 80")
	other.Close()
	awaitProxies(z, 0)
	serve(z, "web", workload("web", shell("c", "httpd -p 8080; "+stay),
		`"listens": [{"name": "http", "port": 8080, "public": {"port": 443}}]`))
	skips("as a public port")
	equal(t, "proxies", len(z.Running(lab.Proxy)), 0)
}
