package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/unit"
	"github.com/zero/zero/test/lab"
)

// keyedOnly gives a spec no units but those that callers start.
func keyedOnly(spec string, settings ...string) string {
	return with(spec, `"settings": `+object(`"replicas": 0`, settings...))
}

func startKeyed(t *testing.T, z *lab.Zero, name, key string, flags ...string) api.Unit {
	t.Helper()
	if result := z.CLI(append([]string{"unit", "start", name, key, "--wait"}, flags...)...); result.Code != 0 {
		t.Fatalf("starting %s: %+v", key, result)
	}
	return z.WaitKey(name, key, "started", func(api.Unit) bool { return true })
}

func waitStopped(z *lab.Zero, name, key string) api.Unit {
	return z.WaitKey(name, key, "stopped", func(u api.Unit) bool { return u.State == api.UnitStopped })
}

func TestSandboxesKeepToTheirSpec(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil}, Prepare: lab.UseResolver(lab.ControlAddress)})
	c.Push(lab.Busybox(t))
	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, *lab.Cluster){
			"values": testUnitValues, "unused": testStopWhenUnused, "hosts": testEgressByName, "nested": testNested,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, c.For(t))
			})
		}
	})
	t.Run("time to live", func(t *testing.T) { testTimeToLive(t, c.For(t)) })
}

func testUnitValues(t *testing.T, c *lab.Cluster) {
	c.Apply(keyedOnly(workload("own", shell("c", "touch /zaroz/signals/ready; "+stay), `"policy": {}`,
		`"per_unit": {"env": ["TASK_*"], "max_limits": {"memory_mib": 512, "disk_mib": 64}}`)))
	const show = `echo "$TASK_ID" $MEMORY_LIMIT_MIB; cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes`
	own := startKeyed(t, c.Zero, "own", "a", "--env", "TASK_ID=$(7) x", "--memory", "64MiB", "--disk", "32MiB", "--label", "team=red")
	equal(t, "a unit's own", output(t, c.Zero, "own", own, show), fmt.Sprint("$(7) x 64\n", 64<<20))
	output(t, c.Zero, "own", own, "test $(df -m / | awk 'NR == 2 { print $2 }') -le 32")
	equal(t, "another's", output(t, c.Zero, "own", startKeyed(t, c.Zero, "own", "b"), show), fmt.Sprint("256\n", 256<<20))
	contains(t, c.CLI("unit", "show", "own", "a").Stdout, "64.0 MiB of memory", `TASK_ID="$(7) x"`)
	contains(t, c.CLI("unit", "start", "own", "c", "--env", "LD_PRELOAD=/x").Stderr, "pod.per_unit.env")
	equal(t, "lines of the list", strings.Count(c.CLI("units", "own", "--label", "team=red").Stdout, "\n"), 2)
}

// Each use keeps its unit running for longer than one that starts later takes to stop, though probes check them all.
func testStopWhenUnused(t *testing.T, c *lab.Cluster) {
	node := c.Nodes[0]
	quiet := cgiSite("quiet", `"hosts": ["*.quiet.test"], "per_unit": true`, "while echo open; do sleep 0.2; done")
	c.Apply(keyedOnly(quiet))
	uses := map[string]func(key string) (end func()){
		"exec": func(key string) (end func()) {
			return must.Get(c.Client.OpenStream(t.Context(), api.UnitExec, lab.At("quiet", key).With("command", "sleep", "1000"))).Close
		},
		"background": func(key string) (end func()) {
			unit := c.Client.Unit("default", "quiet", key)
			id := must.Get(unit.Run(t.Context(), api.NewCommand{Command: []string{"sleep", "1000"}, Background: true})).ID
			return func() { must.Do(t, unit.Kill(t.Context(), id)) }
		},
		"forward": func(key string) (end func()) {
			return must.Get(c.Client.OpenStream(t.Context(), api.UnitForward, lab.At("quiet", key).With("port", "http"))).Close
		},
		"request": func(key string) (end func()) {
			c.Eventually(func() error {
				response, err := askIngress(t.Context(), node, "http://"+key+".quiet.test/cgi-bin/run")
				if err == nil && response.StatusCode != http.StatusOK {
					response.Body.Close()
					return fmt.Errorf("the answer is %s", response.Status)
				} else if err == nil {
					end = func() { response.Body.Close() }
				}
				return err
			})
			return end
		},
	}
	var open []func()
	for key, use := range uses {
		lab.Call(c.Zero, api.StartUnit, lab.At("quiet", key), api.UnitStart{WaitSeconds: 120})
		open = append(open, use(key))
	}
	c.Apply(keyedOnly(quiet, `"stop_after_idle_seconds": 2, "idle_when": "unused"`))
	lab.Call(c.Zero, api.StartUnit, lab.At("quiet", "unused"), api.UnitStart{})
	contains(t, waitStopped(c.Zero, "quiet", "unused").Reason, "idle")
	for _, u := range c.Units("quiet") {
		if uses[u.Key] != nil && u.State != api.UnitReady {
			t.Errorf("the unit that has an open %s is %s", u.Key, u.State)
		}
	}
	for _, end := range open {
		end()
	}
	for key := range uses {
		waitStopped(c.Zero, "quiet", key)
	}
}

func testEgressByName(t *testing.T, c *lab.Cluster) {
	resolver := lab.ServeNames(t, c.Host, lab.ControlAddress, map[string][]string{
		"files.example.test": {"files.example.test. 300 CNAME cdn.test.", "cdn.test. 300 A " + lab.InternetAddress},
		"other.test":         {"other.test. 300 A " + lab.InternetAddress},
	})
	for _, port := range []string{":8601", ":8602"} {
		listener := must.Get(c.Host.Listen("tcp4", lab.InternetAddress+port))
		defer listener.Close()
		go func() {
			_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "outside") }))
		}()
	}
	spec := workload("named", shell("c", stay), `"connects": [{"host": "*.example.test", "ports": [{"port": 8601}]}]`)
	box := serve(c.Zero, "named", spec)[0]
	equal(t, "page", output(t, c.Zero, "named", box, "wget -qO- http://files.example.test:8601/"), "outside")
	output(t, c.Zero, "named", box, "! wget -qO- http://files.example.test:8602/ && ! wget -qO- http://other.test:8601/")
	equal(t, "questions", fmt.Sprint(resolver.Asked()), "[A files.example.test]")
	statusSays(c, []string{"named"}, `{"host": "other.test"}`, "a host entry opens only its ports")

	changed := serve(c.Zero, "named", strings.Replace(spec, `"host": "*.example.test", "ports": [{"port": 8601}]`,
		`"internet": true, "ports": [{"port": 8602}]`, 1))[0]
	equal(t, "pod", changed.Pod, box.Pod)
	c.Eventually(func() error {
		if result := c.Exec("named", box.Key, "", "wget", "-qO-", "http://other.test:8602/"); result.Code != 0 {
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
	output(t, c.Zero, "named", box, "! wget -qO- http://files.example.test:8601/")
}

func testNested(t *testing.T, c *lab.Cluster) {
	c.Push(lab.Packages(t, "bubblewrap:lab", "bubblewrap"))
	container := func(name, user string) string {
		return strings.Replace(shell(name, stay, fmt.Sprintf(`"user": %q`, user)), "busybox:lab", "bubblewrap:lab", 1)
	}
	both := container("root", "root") + ", " + container("user", "www-data")
	c.Apply(workload("flat", both))
	nested, flat := serve(c.Zero, "nested", workload("nested", both, `"nested": true`))[0], c.WaitState("flat", api.WorkloadReady)[0]
	wrapped := strings.Fields("bwrap --unshare-all --unshare-user --hostname inner " +
		"--ro-bind / / --proc /proc --dev /dev --tmpfs /tmp sh -c")
	wrapped = append(wrapped, `hostname; echo $$; grep -q bwrap /proc/1/cmdline && touch /tmp/x && ! touch /x 2>/dev/null`)
	for _, name := range []string{"root", "user"} {
		equal(t, "bubblewrap as "+name, c.Exec("nested", nested.Key, name, wrapped...), lab.Result{Stdout: "inner\n2\n"})
		if result := c.Exec("flat", flat.Key, name, wrapped...); result.Code == 0 || !strings.Contains(result.Stderr, "namespace") {
			t.Errorf("without nested, bubblewrap as %s gives %+v", name, result)
		}
	}
	// The pod itself has gained nothing.
	output(t, c.Zero, "nested", nested, `! mount -t tmpfs none /tmp && ! hostname other && ! unshare -n true`)
	equal(t, "the owner of the kernel's settings, who is no user of the pod",
		output(t, c.Zero, "nested", nested, "stat -c %u:%a /proc/sys/vm/swappiness"), "65534:644")
	const rights = "grep -e ^CapBnd -e ^NoNewPrivs -e ^Seccomp: /proc/self/status"
	equal(t, "rights", output(t, c.Zero, "nested", nested, rights), output(t, c.Zero, "flat", flat, rights))
}

func testTimeToLive(t *testing.T, c *lab.Cluster) {
	node := c.Nodes[0]
	const script = `touch /zaroz/signals/busy /zaroz/signals/ready; trap 'exit 0' TERM; sleep 77$ZAROZ_UNIT_KEY & wait`
	c.Apply(keyedOnly(workload("timed", shell("c", script), `"policy": {}`)))
	startKeyed(t, c.Zero, "timed", "1", "--ttl", "1h")
	startKeyed(t, c.Zero, "timed", "2", "--ttl", "1h", "--on-expiry", "delete")
	lasting := startKeyed(t, c.Zero, "timed", "3", "--ttl", "1h")
	setTTL := func(key string, seconds int) {
		// A start that waits is answered once the node has heard it.
		lab.Call(c.Zero, api.StartUnit, lab.At("timed", key), api.UnitStart{TTLSeconds: &seconds, WaitSeconds: 120})
	}
	const ttl = 4
	asked := time.Now()
	setTTL("3", ttl)
	setTTL("3", 0)
	setTTL("1", ttl)
	setTTL("2", ttl)
	c.Kill(lab.Control)
	node.Kill(lab.Agent)
	node.StartAgent()
	c.Eventually(func() error {
		var left []string
		for _, process := range node.PodProcesses() {
			if len(process.Args) == 2 && strings.HasPrefix(process.Args[1], "77") {
				left = append(left, process.Args[1])
			}
		}
		if len(left) < 3 && time.Since(asked) < ttl*time.Second {
			t.Fatalf("only %v are left before their time", left)
		}
		if !slices.Equal(left, []string{"773"}) {
			return fmt.Errorf("with control away, %v run", left)
		}
		return nil
	})

	c.StartControl()
	contains(t, waitStopped(c.Zero, "timed", "1").Reason, "time to live")
	units := c.WaitUnits("timed", "to lose the deleted unit", func(units []api.Unit) bool { return len(units) == 2 })
	equal(t, "the pod of the unit that lasts", units[1].Pod, lasting.Pod)
	if !slices.ContainsFunc(c.Events("timed"), func(e unit.Event) bool {
		return e.UnitKey == "1" && e.Type == unit.EventStopped && e.Data.Reason == unit.ReasonExpired
	}) {
		t.Error("no event says that the unit has expired")
	}
	contains(t, c.CLI("unit", "start", "timed", "1").Stderr, "has expired")
	startKeyed(t, c.Zero, "timed", "1", "--ttl", "never")
}
