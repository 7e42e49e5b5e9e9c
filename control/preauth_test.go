package control_test

import (
	"bufio"
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func TestManyUnauthenticatedConnectionsDropNoAuthenticatedOne(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{settings: `"replicas": 0`})
	events := c.streamEvents(c.config.Token)
	defer events.Body.Close()

	// They come from the same address as the node and the reader, which are older.
	for range 4200 {
		conn := must.Get(net.DialTimeout("tcp", strings.TrimPrefix(c.config.URL, "https://"), testTimeout))
		defer conn.Close()
	}
	must.Get(client.Get(c.ctx, c.withToken(c.config.Token), api.ListNodes, client.At())) // it is accepted after them
	ctx, cancel := context.WithTimeout(c.ctx, testTimeout)
	defer cancel()
	c.check(node.conn.Ping(ctx))
	c.addStopped("late")
	defer time.AfterFunc(testTimeout, func() { events.Body.Close() }).Stop()
	for lines := bufio.NewScanner(events.Body); !strings.Contains(lines.Text(), "late"); {
		equal(t, "the stream goes on", lines.Scan(), true)
	}
}
