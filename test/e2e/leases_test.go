package e2e

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab"
)

// Two servers on one node each listen on the number that their variable gives, which clients dial over TCP and UDP.
func testLeasedPort(t *testing.T, c *lab.Cluster, _ *lab.Pod) {
	outside := func(ctx context.Context, url string) (string, error) { return lab.Get(ctx, c.Host, url) }
	server := shell("c", "mkdir /tmp/www; cd /tmp/www; hostname >index.html; httpd -p $PORT; "+stay,
		`"env": {"PORT": {"port": "game"}}`)
	units := serve(c.Zero, "arena", with(workload("arena", server, `"policy": {"ready_when": "probes"}`, `"listens": [
		{"name": "game", "port": "leased", "protocol": "udp", "public": {"per_unit": true}},
		{"name": "lobby", "port": "leased", "public": {"per_unit": true, "same_port_as": "game"}}]`),
		`"settings": {"replicas": 2, "nodes": {"zone": "b"}}`))
	for _, unit := range units {
		game, number := unit.Ports[0], strconv.Itoa(unit.Ports[0].Port)
		address := net.JoinHostPort(game.Host, number)
		equal(t, "the TCP port", unit.Ports[1].Port, game.Port)
		answeredBy(t, outside, "http://"+address, "arena", unit)
		contains(t, output(t, c.Zero, "arena", unit, `tr -d ' \n' </zaroz/unit.json`),
			fmt.Sprintf(`{"name":"game","protocol":"udp","host":%q,"port":%s,"public":true}`, game.Host, number))

		inside := listenUDP(t, c.Pod(unit), ":"+number)
		client := must.Get(c.Host.Dial(t.Context(), "udp", address))
		defer client.Close()
		must.Get(client.Write([]byte("ping")))
		deadline, buffer := time.Now().Add(time.Minute), make([]byte, 16)
		must.Do(t, inside.SetReadDeadline(deadline))
		_, from, err := inside.ReadFrom(buffer)
		must.Do(t, err)
		must.Get(inside.WriteTo([]byte("pong"), from))
		must.Do(t, client.SetReadDeadline(deadline))
		equal(t, "the answer", string(buffer[:must.Get(client.Read(buffer))]), "pong")
	}
	c.Delete("arena")
}
