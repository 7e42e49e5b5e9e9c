package control_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// agent is a node on the real link that runs nothing. A pod does what its container's first
// argument says: crash, wait (for the test to report on it), or else become ready.
type agent struct {
	c      *cluster
	client *client.Client
	host   api.Host
	conn   *websocket.Conn
	ended  chan struct{}
	calls  chan link.Call
	// query names its release when it connects. Without one it speaks protocol 1.
	query string

	mutex    sync.Mutex
	changed  chan struct{}
	node     link.Node
	pods     map[string]*pod
	take     func(*pod) bool // answers claims
	everSent int             // pods
	received bytes.Buffer
	// addresses holds the stable address of the workload behind each public port.
	addresses map[uint16]netip.Addr
	// operations is the node's work on volumes.
	operations   []link.Operation
	certificates map[string]*link.Certificate
	challenges   map[string]*string
	// sequence is that of the last network, which it does not report while it withholds.
	sequence  uint64
	withholds bool
}

type pod struct {
	link.Assignment
	revision  link.Revision
	status    link.PodStatus
	lifecycle link.LifecycleStatus
}

func newKey() *ecdsa.PrivateKey { return must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func (c *cluster) joinToken() link.Token {
	return must.Get(link.ParseToken(must.Get(client.Call(c.ctx, c.client, api.CreateJoinToken, client.At(), api.NewJoinToken{})).Token))
}

func (c *cluster) join(secret, name string, key *ecdsa.PrivateKey) (*client.Client, error) {
	return c.requestCertificate(c.withToken(""), link.JoinPath, link.Join{Secret: secret, Name: name}, key)
}

func (c *cluster) requestCertificate(caller *client.Client, path string, join link.Join, key *ecdsa.PrivateKey) (*client.Client, error) {
	request := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST",
		Bytes: must.Get(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key))})
	join.CSR = string(request)
	body := must.Get(json.Marshal(join))
	joined, err := client.Send[link.Joined](c.ctx, caller, api.Endpoint{Method: "POST", Path: path}, client.At(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	certificate, _ := pem.Decode([]byte(joined.Certificate))
	return client.New(api.ClientConfig{URL: c.config.URL, CA: joined.CA},
		tls.Certificate{Certificate: [][]byte{certificate.Bytes}, PrivateKey: key})
}

func (c *cluster) withToken(token string) *client.Client {
	return must.Get(client.New(api.ClientConfig{URL: c.config.URL, CA: c.config.CA, Token: token}))
}

// addNode joins and connects a node with 4 GiB, and labels it with pairs of names and values.
func (c *cluster) addNode(name string, labels ...string) *agent {
	a := &agent{
		c: c, client: must.Get(c.join(c.joinToken().Secret, name, newKey())),
		host:  api.Host{Architecture: "amd64", MemoryMiB: 4096, MaxPods: 100},
		calls: make(chan link.Call, 8), changed: make(chan struct{}), pods: map[string]*pod{}, addresses: map[uint16]netip.Addr{},
	}
	c.label(name, labels...)
	a.connect()
	return a
}

func (c *cluster) label(node string, pairs ...string) {
	labels := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		labels[pair[0]] = pair[1]
	}
	must.Get(client.Call(c.ctx, c.client, api.LabelNode, client.At(node),
		api.NodeLabels{Set: labels, Remove: slices.Collect(maps.Keys(c.node(node).Labels))}))
}

func (c *cluster) node(name string) api.Node {
	return must.Get(client.Get(c.ctx, c.client, api.GetNode, client.At(name)))
}

// connect returns once control has taken the first report in.
func (a *agent) connect() {
	a.conn, a.ended = must.Get(a.client.Dial(a.c.ctx, link.SessionPath+a.query)), make(chan struct{})
	a.conn.SetReadLimit(link.MaxMessageBytes)
	first := link.Report{Host: &a.host}
	for _, p := range a.pods {
		first.Pods = append(first.Pods, p.status)
	}
	a.send(first)
	a.receive()
	go func() {
		defer close(a.ended)
		for a.receive() {
		}
	}()
	a.c.Cleanup(a.disconnect)
	a.settle()
}

// settle waits until control has taken in every report so far: it reads the ping only after those.
func (a *agent) settle() { a.c.check(a.conn.Ping(a.c.ctx)) }

func (a *agent) disconnect() {
	_ = a.conn.CloseNow()
	<-a.ended
}

func (a *agent) send(report link.Report) {
	_ = a.conn.Write(context.Background(), websocket.MessageText, must.Get(json.Marshal(report)))
}

func (a *agent) receive() bool {
	_, message, err := a.conn.Read(context.Background())
	if err != nil {
		return false
	}
	var update link.Update
	if err := json.Unmarshal(message, &update); err != nil {
		panic(err)
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.received.Write(message)
	if update.Node != nil {
		a.node = *update.Node
	}
	if update.Operations != nil {
		a.operations = update.Operations
	}
	maps.DeleteFunc(a.pods, func(id string, _ *pod) bool {
		listed := slices.ContainsFunc(update.Pods, func(p link.Assignment) bool { return p.Pod == id })
		return update.Snapshot && !listed || slices.Contains(update.Withdrawn, id)
	})
	var report link.Report
	if update.Network != nil {
		report.Network = a.network()
		a.sequence = update.Network.Sequence
		if !a.withholds {
			report.Network.Applied = a.sequence
		}
		a.certificates = merged(a.certificates, update.Network.Certificates, update.Network.Snapshot)
		a.challenges = merged(a.challenges, update.Network.Challenges, update.Network.Snapshot)
		for _, service := range update.Network.Services {
			if service != nil {
				a.addresses[service.Ports[0].Public] = service.Address
			}
		}
	}
	for _, assignment := range update.Pods {
		p := a.pods[assignment.Pod]
		if p == nil {
			p = &pod{}
			a.pods[assignment.Pod] = p
			a.everSent++
		}
		p.Assignment = assignment
		if i := slices.IndexFunc(update.Revisions, func(r link.Revision) bool {
			return r.WorkloadID == p.WorkloadID && r.Revision == p.Revision
		}); i >= 0 {
			p.revision = update.Revisions[i]
		}
		p.act()
		p.answerClaims(a.take)
		report.Pods = append(report.Pods, p.status)
	}
	a.send(report)
	for _, call := range update.Calls {
		a.calls <- call
	}
	close(a.changed)
	a.changed = make(chan struct{})
	return true
}

func merged[T any](known, changes map[string]*T, snapshot bool) map[string]*T {
	if snapshot {
		known = map[string]*T{}
	}
	maps.Copy(known, changes)
	maps.DeleteFunc(known, func(_ string, value *T) bool { return value == nil })
	return known
}

// confirmNetwork ends the withholding.
func (a *agent) confirmNetwork() {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	status := a.network()
	a.withholds, status.Applied = false, a.sequence
	a.send(link.Report{Network: status})
}

func (a *agent) network() *link.NetworkStatus {
	return &link.NetworkStatus{
		PublicKey: base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", a.node.Name)),
		Endpoint:  netip.MustParseAddrPort("192.0.2.1:51871"),
	}
}

func (p *pod) act() {
	status := link.PodStatus{Pod: p.Pod, Phase: link.Running, Revision: p.Revision, Address: netip.MustParseAddr("10.208.0.2")}
	switch args := append(p.revision.Pod.Containers[0].Args, ""); {
	case p.status.Phase.Ended():
		return
	case p.Stop != "":
		status.Phase = link.Stopped
	case args[0] == "crash":
		status.Stuck, status.Reason = true, "main keeps exiting with code 3"
	case args[0] != "wait":
		status.Ready = true
	}
	p.status = status
}

// await waits until the node has so many live pods, and returns them.
func (a *agent) await(live int) (pods []pod) {
	a.c.Helper()
	a.until(func() bool {
		pods = nil
		for _, p := range a.pods {
			if !p.status.Phase.Ended() {
				pods = append(pods, *p)
			}
		}
		return len(pods) == live
	})
	return pods
}

func (a *agent) until(done func() bool) {
	a.c.Helper()
	for timeout := time.After(testTimeout); ; {
		a.mutex.Lock()
		ok, changed := done(), a.changed
		a.mutex.Unlock()
		if ok {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			a.c.Fatal("the node never got the pods that were expected")
		}
	}
}

// end reports a pod's end, and waits until control has it.
func (a *agent) end(p pod, phase link.Phase, code int) {
	a.mutex.Lock()
	status := link.PodStatus{Pod: p.Pod, Phase: phase, Revision: p.Revision, ExitCode: &code, Reason: "main ended"}
	if own := a.pods[p.Pod]; own != nil {
		own.status = status
	}
	a.send(link.Report{Pods: []link.PodStatus{status}})
	a.mutex.Unlock()
	a.settle()
}

// answer dials back for the next call.
func (a *agent) answer() (link.Call, *client.Stream) {
	call := <-a.calls
	return call, must.Get(a.client.DialStream(a.c.ctx, link.CallPath+call.ID))
}
