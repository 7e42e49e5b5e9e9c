package control_test

import (
	"crypto/sha256"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// pull gives the status with which control answers a node that asks for a pushed image.
func (a *agent) pull(digest string) int {
	response := must.Get(a.client.HTTP().Get(a.client.URL() + "/v2/" + strings.TrimPrefix(digest, "sha256:") + "/manifests/" + digest))
	response.Body.Close()
	return response.StatusCode
}

func TestJoin(t *testing.T) {
	c := newCluster(t)
	token, key := c.joinToken(), newKey()
	response := must.Get(c.client.HTTP().Get(token.URL + api.GetOpenAPI.Path))
	response.Body.Close()
	equal(t, "pinned CA", sha256.Sum256(response.TLS.PeerCertificates[1].Raw), [32]byte(token.CAHash))

	must.Get(c.join(token.Secret, "a", key))
	must.Get(c.join(token.Secret, "a", key))
	must.Get(c.join(token.Secret, "b", newKey()))
	c.refused(failure(c.join(token.Secret, "a", newKey())), api.Conflict, "another name")
	c.refused(failure(c.join(token.Secret, "Not/A/Name", key)), api.Invalid)
	c.refused(failure(c.join(c.config.Token, "c", key)), api.Unauthorized)
	c.refused(failure(client.Get(c.ctx, c.withToken(token.Secret), api.ListNodes, client.At())), api.Unauthorized)
	c.refused(failure(c.client.Dial(c.ctx, link.SessionPath)), api.Unauthorized)

	nodes := must.Get(client.Get(c.ctx, c.client, api.ListNodes, client.At())).Nodes
	equal(t, "subnets", nodes[0].Subnet.String()+" "+nodes[1].Subnet.String(), "10.208.0.0/22 10.208.4.0/22")
}

func TestANodeHasOnlyItsOwnPods(t *testing.T) {
	c := newCluster(t)
	own, other := c.addNode("a", "role", "web"), c.addNode("b")
	c.setSecret("db", "private")
	c.deploy(workload{container: `"env": {"DB": {"secret": "db"}}`, settings: `"nodes": {"role": "web"}`})
	c.await("web", api.WorkloadReady)
	p := own.await(1)[0]

	other.end(p, link.Failed, 1)
	equal(t, "state", c.units("web")[0].State, api.UnitReady)
	other.until(func() bool { return !strings.Contains(other.received.String(), "revisions") })
	digest := p.revision.Pod.Containers[0].Resolved.Digest
	equal(t, "pulls", [3]int{own.pull(digest), other.pull(digest), (&agent{client: c.client}).pull(digest)}, [3]int{200, 403, 403})
	c.refused(failure(client.Get(c.ctx, own.client, api.ListSecrets, in())), api.Unauthorized)

	go func() { _, _ = c.client.Open(c.ctx, api.UnitLogs.Endpoint, in("web", p.UnitKey), nil) }()
	c.refused(failure(other.client.Dial(c.ctx, link.CallPath+(<-own.calls).ID)), api.NotFound)
}

func TestANewerSessionSupersedesTheOlder(t *testing.T) {
	c := newCluster(t)
	older := c.addNode("a")
	newer := &agent{c: c, client: older.client, host: older.host, changed: make(chan struct{}), pods: map[string]*pod{}}
	newer.connect()
	<-older.ended
	c.deploy(workload{})
	c.await("web", api.WorkloadReady)
}

func TestLogsAreRelayed(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{})
	unit := func() client.Target { return in("web", c.units("web")[0].Key) }
	logs := func(target client.Target) (string, error) {
		body, err := c.client.Open(c.ctx, api.UnitLogs.Endpoint, target, nil)
		if err != nil {
			return "", err
		}
		defer body.Close()
		text, err := io.ReadAll(body)
		return string(text), err
	}
	go func() {
		call, stream := node.answer()
		_ = stream.Send(c.ctx, api.ChannelOutput, must.Get(json.Marshal(call.Logs)))
		_ = stream.Finish(c.ctx, api.Result{})
		_, stream = node.answer()
		_ = stream.Finish(c.ctx, api.Result{Error: api.Errorf(api.NotFound, "no log yet")})
		_, stream = node.answer()
		_ = stream.Send(c.ctx, api.ChannelOutput, []byte("half"))
		stream.Close()
	}()
	equal(t, "call", must.Get(logs(unit().With("tail", "5").With("follow", "true"))), `{"container":"main","tail":5,"follow":true}`)
	c.refused(failure(logs(unit())), api.NotFound, "no log yet")
	if text, err := logs(unit()); err == nil {
		t.Fatalf("a log that was cut short passed for whole: %q", text)
	}
	c.refused(failure(logs(unit().With("tail", "many").With("container", "side"))), api.Invalid, `"field":"tail"`, "it has main")
	node.disconnect()
	c.refused(failure(logs(unit())), api.Unavailable, "not connected")
}

func TestExecAndForwardAreRelayed(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{pod: `"listens": [{"name": "http", "port": 8080}]`})
	unit := func() client.Target { return in("web", c.units("web")[0].Key) }
	expect := func(stream *client.Stream, channel api.Channel, part string) {
		t.Helper()
		got, data, err := stream.Receive(c.ctx)
		c.check(err)
		equal(t, "channel", got, channel)
		contains(t, string(data), part)
	}
	open := func(caller *client.Client, route api.Route[api.None, api.Stream], target client.Target) (call link.Call, near,
		far *client.Stream) {
		opened := make(chan *client.Stream)
		go func() { opened <- must.Get(caller.OpenStream(c.ctx, route, target)) }()
		call, far = node.answer()
		return call, <-opened, far
	}

	call, near, far := open(c.client, api.UnitExec, unit().With("command", "sh", "a b&c").With("terminal", "true").With("rows", "50"))
	equal(t, "call", string(must.Get(json.Marshal(call.Exec))),
		`{"container":"main","command":["sh","a b&c"],"terminal":{"columns":80,"rows":50}}`)
	c.check(near.Send(c.ctx, api.ChannelInput, []byte("in")))
	expect(far, api.ChannelInput, "in")
	// A message that ends at or near the end of a buffer must not wait for the next.
	for _, buffer := range []int{4 << 10, 8 << 10, 256 << 10} {
		for size := buffer - 20; size <= buffer; size++ {
			text := strings.Repeat(string(rune('a'+size%26)), size)
			c.check(near.Send(c.ctx, api.ChannelInput, []byte(text)))
			expect(far, api.ChannelInput, text)
		}
	}
	c.check(far.Send(c.ctx, api.ChannelError, []byte("out")))
	c.check(far.Finish(c.ctx, api.Result{ExitCode: 7}))
	expect(near, api.ChannelError, "out")
	expect(near, api.ChannelResult, `"exit_code":7`)
	near.Close()

	call, near, far = open(c.client, api.UnitForward, unit().With("port", "http"))
	equal(t, "port", call.Forward.Port, 8080)
	far.Close()
	expect(near, api.ChannelResult, "unavailable")
	near.Close()
	c.refused(failure(c.client.OpenStream(c.ctx, api.UnitForward, unit().With("port", "htp"))), api.Invalid, "http")
	c.refused(failure(c.client.OpenStream(c.ctx, api.UnitExec, unit())), api.Invalid, "command")

	token := must.Get(client.Call(c.ctx, c.client, api.CreateToken, client.At(), api.NewToken{Name: "guest"}))
	_, near, far = open(c.withToken(token.Token), api.UnitForward, unit().With("port", "1"))
	defer near.Close()
	must.Get(client.Get(c.ctx, c.client, api.RevokeToken, client.At("guest")))
	if _, _, err := far.Receive(c.ctx); err == nil {
		t.Fatal("a stream outlived its token")
	}
}

func TestStoppingANodeAndThenControlLogsNothing(t *testing.T) {
	file := must.Get(os.Create(filepath.Join(t.TempDir(), "log")))
	defer file.Close()
	defer log.SetOutput(log.Writer())
	log.SetOutput(file)
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{})
	version := c.poll("web", func(w api.Workload, _ error) bool { return w.Status.State == api.WorkloadReady }).Version
	node.disconnect()
	c.poll("web", func(w api.Workload, _ error) bool { return w.Version != version })
	c.stop()
	equal(t, "the log", string(must.Get(os.ReadFile(file.Name()))), "")
}
