package cli

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// flagsOf gives the flags with which a verb has one role in the namespace shop, and nothing else.
func (c cluster) flagsOf(role string) []string {
	return c.flagsOfToken(role, "--role", role, "-n", "shop")
}

func (c cluster) flagsOfToken(name string, flags ...string) []string {
	var config api.ClientConfig
	must.Do(c.t, json.Unmarshal(must.Get(os.ReadFile(c.Host.Path(c.ConfigFile()))), &config))
	config.Token = strings.TrimSpace(c.zero(0, "", append([]string{"token", "create", name}, flags...)...).Stdout)
	path := filepath.Join(c.Dir, name+".json")
	must.Do(c.t, os.WriteFile(c.Host.Path(path), must.Get(json.Marshal(config)), 0o600))
	return []string{"--config", path, "-n", "shop"}
}

func testRoles(t *testing.T, c cluster) {
	c.zero(0, "", "namespace", "create", "shop")
	viewer, operator, deployer := c.flagsOf("viewer"), c.flagsOf("operator"), c.flagsOf("deployer")
	as := func(role []string, status int, line string) string {
		t.Helper()
		result := c.zero(status, "", slices.Concat(role, strings.Fields(line))...)
		return result.Stdout + result.Stderr
	}
	c.deploy(0, shellSpec("neighbour", "exec sleep 600"))
	c.zero(0, "hunter2", slices.Concat(deployer, []string{"secret", "set", "key"})...)
	c.deploy(0, shellSpec("till", "echo one; exec sleep 600"), deployer...)
	c.deploy(0, shellSpec("till", "echo two; exec sleep 600"), deployer...)
	c.deploy(0, shellSpec("report", "echo counted $0", `"kind": "job"`), deployer...)
	wantIn(t, as(deployer, 0, "run report --wait -- twice"), "counted twice")
	wantIn(t, as(deployer, 0, "exec till -- echo inside"), "inside")

	wantIn(t, as(operator, 0, "logs till"), "two")
	wantIn(t, as(operator, 0, "scale till 2 --wait"), "2 of 2 ready")
	wantIn(t, as(operator, 0, "rollback till --wait"), "revision 3")
	wantIn(t, as(operator, 0, "run report --wait"), "counted")
	for _, line := range []string{"scale till 1 --wait", "restart till --wait", "suspend till --wait", "resume till --wait"} {
		as(operator, 0, line)
	}
	for _, line := range []string{"run report -- twice", "exec till -- true", "forward till 80", "delete till --yes", "secret delete key"} {
		wantIn(t, as(operator, 1, line), "needs the role deployer")
	}

	for _, line := range []string{"status", "status till", "get till", "top --once", "audit"} {
		wantIn(t, as(viewer, 0, line), "till")
	}
	for _, line := range []string{"revisions till", "units till", "events till", "volume list", "secret list"} {
		as(viewer, 0, line)
	}
	wantNotIn(t, as(viewer[:2], 0, "top --once"), "neighbour")
	wantNotIn(t, as(viewer[:2], 0, "audit"), "neighbour")
	for _, line := range []string{"logs till", "scale till 3", "restart till"} {
		wantIn(t, as(viewer, 1, line), "needs the role operator")
	}

	// Streams and commands end with their token, and so does a command's process.
	c.deploy(0, strings.Replace(shellSpec("echo", "echo listening; exec nc -ll -p 7000 -e cat"),
		`"pod": {`, `"pod": {"listens": [{"name": "echo", "port": 7000}], `, 1), deployer...)
	start := func(args ...string) *process { return piped(t, c.Command(slices.Concat(deployer, args)...)) }
	running := []*process{
		start("exec", "till", "--", "sh", "-c", "echo began; exec sleep 777").sees("began"),
		start("logs", "echo", "-f").sees("listening"),
		start("events", "till", "-f").sees("unit."),
	}
	var listening forwarder
	forward := start("forward", "echo", "17000:7000", "--json").sees("\n")
	must.Do(t, json.Unmarshal([]byte(forward.text()), &listening))
	forwarded := must.Get(c.Host.Dial(t.Context(), "tcp", listening.Address))
	defer forwarded.Close()
	must.Do(t, forwarded.SetDeadline(time.Now().Add(lab.Timeout)))
	must.Get(io.WriteString(forwarded, "x"))
	must.Get(io.ReadFull(forwarded, make([]byte, 1)))

	c.zero(0, "", "token", "revoke", "deployer")
	wantIn(t, running[0].exits(exitFailed), "revoked")
	for _, follower := range append(running[1:], forward) {
		wantIn(t, follower.exits(1), "revoked")
	}
	if _, err := forwarded.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
		t.Fatalf("the forwarded connection is still open: %v", err)
	}
	c.Eventually(func() error {
		if processes := c.zero(0, "", "exec", "till", "-n", "shop", "--", "ps").Stdout; strings.Contains(processes, "777") {
			return fmt.Errorf("the command still runs:\n%s", processes)
		}
		return nil
	})
	testPrincipalForwards(t, c)
}

func testPrincipalForwards(t *testing.T, c cluster) {
	connect := func(name, allow string) (*process, net.Conn) {
		backend := fmt.Sprintf(`{"name": %q, "settings": {"replicas": 0}, "pod": {"containers": [{"name": "main", "image": "busybox:lab"}],
			"principal": {"workloads": ["echo"], "allow": [%q]}}}`, name, allow)
		c.deploy(0, backend, "-n", "shop")
		flags := c.flagsOfToken(name, "--principal", "shop/"+name)
		forward := piped(t, c.Command(append(flags, "forward", "echo", "echo", "--json")...)).sees("\n")
		var listening forwarder
		must.Do(t, json.Unmarshal([]byte(forward.text()), &listening))
		conn := must.Get(c.Host.Dial(t.Context(), "tcp", listening.Address))
		t.Cleanup(func() { conn.Close() })
		return forward, conn
	}
	_, conn := connect("backend", "forward")
	must.Do(t, conn.SetDeadline(time.Now().Add(lab.Timeout)))
	must.Get(io.WriteString(conn, "x"))
	must.Get(io.ReadFull(conn, make([]byte, 1)))

	refused, _ := connect("reader", "logs")
	wantIn(t, refused.exits(exitFailed), "pod.principal.allow")
}
