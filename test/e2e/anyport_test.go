package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const anyPorts = `{"name": "tcp", "port": "any"}, {"name": "udp", "port": "any", "protocol": "udp"}`

// Two workloads on two nodes name each other and themselves, as the services of a Compose project do.
func testAnyPort(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	const names = `"connects": [{"workload": "left", "as": ["Left_Side", "left.example.com"]}, {"workload": "right", "as": ["_right"]}]`
	// Each binds to its own name, and is ready only once it has answered there.
	member := func(name, ownName, listens, connects, settings string) string {
		address := "$(nslookup -type=a " + ownName + " | awk '/^Address/ {last = $2} END {print last}')" // httpd takes no name
		script := "mkdir /tmp/www; cd /tmp/www; hostname >index.html; httpd -p 8081; httpd -p " + address + ":8080; " + stay
		probe := fmt.Sprintf(`"readiness": {"exec": {"command": ["wget", "-qO-", "http://%s:8080"]}, "timeout_seconds": 60}`, ownName)
		return with(workload(name, shell("c", script, probe), `"listens": [`+listens+`]`, connects), settings)
	}
	c.Apply(member("left", "Left_Side", anyPorts, names, onFront))
	rights := serve(c.Zero, "right", member("right", "right", anyPorts, names, onBackNodes(2)))
	lefts := c.WaitState("left", api.WorkloadReady)
	left, right := c.Pod(lefts[0]), c.Pod(rights[0])
	equal(t, "the ports that a unit shows", len(lefts[0].Ports), 0)
	answeredBy(t, left.Get, "http://_right:8080", "right", rights...)
	answeredBy(t, left.Get, "http://"+rights[1].Key+"._right:8081", "right", rights[1])
	answeredBy(t, right.Get, "http://right:8081", "right", rights[0])
	answeredBy(t, right.Get, "http://right.default.zero.internal:8081", "right", rights...)
	for _, name := range []string{"left", "left_side", "LEFT_SIDE", "left.example.com"} {
		answeredBy(t, right.Get, "http://"+name+":8081", "left", lefts...) // Go's resolver
		equal(t, "glibc's page", output(t, c.Zero, "right", rights[0], "wget -qO- http://"+name+":8081"), "left-"+lefts[0].Key)
	}
	server := listenUDP(t, left, ":5353")
	defer server.Close()
	flow := must.Get(right.Dial(t.Context(), "udp", "left_side:5353"))
	defer flow.Close()
	c.Eventually(func() error {
		_, sending := flow.Write([]byte("hello"))
		_ = server.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		if _, _, err := server.ReadFrom(make([]byte, 16)); err != nil {
			return errors.Join(sending, err)
		}
		return nil
	})

	t.Log("a number opens that port alone, and names change in place")
	visitor := caller(c, "visitor", `{"workload": "right", "port": 8081, "as": ["old_name"]}`)
	answeredBy(t, visitor.Get, "http://old_name:8081", "right", rights...)
	refused(t, visitor, "right:8080")
	refused(t, visitor, "_right:8081")
	statusSays(c, []string{"visitor"}, `right:8080/tcp, 1 attempt: to allow it, add to pod.connects {"workload": "right", "port": "tcp"}`)
	equal(t, "the pod", caller(c, "visitor", `{"workload": "right", "as": ["new_name"]}`, `{"workload": "web"}`).Pod, visitor.Pod)
	answeredBy(t, visitor.Get, "http://new_name:8080", "right", rights...)
	answeredBy(t, visitor.Get, webURL, "web", c.Units("web")...)
	refused(t, visitor, "old_name:8080")
	refused(t, visitor, "web:8081")

	t.Log("no request fails in a rollout from any port to a numbered one, or back")
	for _, listens := range []string{`{"name": "http", "port": 8080}`, anyPorts} {
		underLoad(t, visitor, 20*time.Millisecond, func() {
			serve(c.Zero, "right", with(httpd("right", listens), onBackNodes(1)))
		}, "http://right:8080/")
	}
	for _, name := range []string{"left", "right", "visitor"} {
		c.Delete(name)
	}
}
