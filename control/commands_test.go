package control_test

import (
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

func TestCommandsShareAStreamAndAreRecorded(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{pod: `"principal": {"workloads": ["web"], "allow": ["exec"]}`})
	key := node.await(1)[0].UnitKey
	command := api.NewCommand{Command: []string{"sh", "hunter2"}, User: "ada", Env: map[string]string{"A": "hunter2"}}
	admin := c.client.Unit("default", "web", key)
	c.refused(failure(admin.Run(c.ctx, command)), api.Conflict, "too old")
	c.refused(failure(admin.Files("", "").Stat(c.ctx, "/")), api.Conflict, "too old")

	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	node.settle()
	// The node dials back once. It answers four requests, and tells what comes after the fifth.
	next := make(chan api.Channel, 1)
	go func() {
		_, stream := node.answer()
		defer stream.Close()
		for i := range 5 {
			_, _, _ = stream.Receive(c.ctx)
			_ = stream.Send(c.ctx, api.ChannelStarted, []byte(`{"id": "x"}`))
			if i < 4 {
				_ = stream.Send(c.ctx, api.ChannelResult, []byte("{}"))
			}
		}
		channel, _, _ := stream.Receive(c.ctx)
		next <- channel
	}()
	principal := c.withToken(c.newToken(api.NewToken{Name: "app", Principal: "default/web"}).Token).Unit("default", "web", key)
	for _, unit := range []client.Unit{admin, admin, principal, principal} {
		equal(t, "the id", must.Get(unit.Run(c.ctx, command)).ID, "x")
	}
	entries := must.Get(client.Get(c.ctx, c.client, api.ListAudit, client.At().With("action", "runCommand"))).Entries
	equal(t, "entries: two of the admin, and one of the principal", strings.Count(asJSON(entries), "sh in main as ada"), 3)
	equal(t, "arguments and variables in the record", strings.Count(asJSON(entries), "hunter2"), 0)

	// The stream would serve a request for any pod of the node, so a caller must not be able to send one.
	process := must.Get(principal.Start(c.ctx, command))
	defer process.Close()
	c.check(process.Send(c.ctx, link.ChannelRequest, []byte(`{"pod": "another", "list": true}`)))
	c.check(process.Send(c.ctx, api.ChannelInputEnd, nil))
	equal(t, "what the node gets", <-next, api.ChannelInputEnd)
}
