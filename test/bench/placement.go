package main

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab"
)

const (
	unitsPerNode     = 5
	unitsPerWorkload = 10
)

// placement applies services to a real control, and times until simulated nodes have been sent all their pods.
func placement(t *trial) {
	c, _ := t.startCluster(0)
	assigned := make(chan int, t.Nodes)
	t.joinSimulated(c, t.Nodes, func(number int, control *client.Client) error { return t.countPods(control, number, assigned) })
	for round := range t.rounds {
		plans := make([]api.Plan, max(1, t.Nodes*unitsPerNode/unitsPerWorkload))
		for i := range plans {
			wanted := helloSpec(fmt.Sprint("placed-", round, "-", i), unitsPerWorkload, helloPort)
			wanted.Settings.Spread = []string{"region", "zone"}
			plans[i] = lab.Call(c.Zero, api.PlanWorkload, lab.At(wanted.Name), wanted)
		}
		t.rest()
		units := len(plans) * unitsPerWorkload
		t.record("placement", float64(units)*1000/milliseconds(func() {
			arrived := make(chan struct{})
			go func() {
				for left := units; left > 0; {
					left -= <-assigned
				}
				close(arrived)
			}()
			t.parallel(t.Clients, 0, len(plans), func(i int) error {
				_, err := client.Call(t.ctx, c.Client, api.ApplyWorkload, lab.At(plans[i].Spec.Name), plans[i].Apply())
				return err
			})
			select {
			case <-arrived:
			case <-time.After(lab.Timeout):
				c.Fatalf("not every unit reached a node")
			}
		}))
	}
}

// joinSimulated joins nodes that run nothing, has a function connect each, and waits until all are ready.
func (t *trial) joinSimulated(c *lab.Cluster, nodes int, connect func(number int, control *client.Client) error) {
	secret := c.JoinSecret()
	t.parallel(t.Clients, 0, nodes, func(number int) error {
		node, err := c.JoinWithoutAgent(t.ctx, link.Join{Secret: secret, Name: fmt.Sprint("node-", number), Labels: map[string]string{
			"region": fmt.Sprint("r", number%3), "zone": fmt.Sprint("z", number%9),
		}})
		if err != nil {
			return err
		}
		return connect(number, node)
	})
	t.awaitNodes(c)
}

func (t *trial) awaitNodes(c *lab.Cluster) {
	c.Eventually(func() error {
		list, err := client.Get(t.ctx, c.Client, api.ListNodes, client.At())
		if slices.ContainsFunc(list.Nodes, func(n api.Node) bool { return n.State != api.NodeReady }) {
			return errors.New("a simulated node is not ready")
		}
		return err
	})
}

// countPods connects a node that counts the pods that it is sent.
func (t *trial) countPods(node *client.Client, number int, assigned chan<- int) error {
	conn, err := node.Dial(t.ctx, link.SessionPath)
	if err != nil {
		return err
	}
	conn.SetReadLimit(link.MaxMessageBytes)
	go func() {
		for _, message, err := conn.Read(t.ctx); err == nil; _, message, err = conn.Read(t.ctx) {
			if pods := bytes.Count(message, []byte(`"unit_id":`)); pods > 0 { // decoding would take the cores from control
				assigned <- pods
			}
		}
	}()
	report, err := json.Marshal(firstReport(number))
	return errors.Join(err, conn.Write(t.ctx, websocket.MessageText, report))
}

func firstReport(number int) link.Report {
	return link.Report{
		Host: &api.Host{Architecture: runtime.GOARCH, MemoryMiB: 1 << 16, MaxPods: 1000},
		Network: &link.NetworkStatus{
			PublicKey: base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32d", number)),
			Endpoint:  netip.AddrPortFrom(netip.MustParseAddr(lab.ControlAddress), uint16(1+number)),
		},
	}
}
