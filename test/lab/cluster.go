package lab

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab/sealed"
)

// The lab's network is a bridge on control's host, which also stands in for the world outside.
const (
	ControlAddress  = "192.0.2.1"
	InternetAddress = "203.0.113.1"
	PrivateAddress  = "192.168.77.1"
	// Bridge is the link of control's host that all traffic between nodes crosses.
	Bridge = "lan"
)

// ClusterOptions adjust a cluster.
type ClusterOptions struct {
	// ControlFlags are added to those of zero control.
	ControlFlags []string
	// Nodes holds each node's further flags. They are named n1, n2 and so on.
	Nodes [][]string
	// PostgreSQL puts control's store there, and lets the cluster have standbys.
	PostgreSQL bool
	// Program is the zero that control and the agents run, in place of bin/zero.
	Program string
	// Env is added to the environment of control and the agents.
	Env []string
	// BeforeControl runs on control's host before control first starts.
	BeforeControl func(*Zero)
	// SkipNodes leaves out so many of the first names and addresses of nodes.
	SkipNodes int
	// MTU is that of the links between hosts. Default: 1500.
	MTU int
	// Prepare is a shell script that runs on each node before its agent.
	Prepare string
	// DiskMiB gives control and each node a filesystem of its own, which can be filled, and which loses what is not synced at a reboot.
	DiskMiB int
}

// Cluster is a zero control and some agents, each on a host of its own. As a Zero, it is control's host.
type Cluster struct {
	*Zero
	Nodes   []*Node
	options ClusterOptions

	// Database and Controls are set if the store is PostgreSQL.
	Database *Database
	Controls []*ControlProcess
	database string
}

// Node is one of a cluster's. As a Zero, it is the node's host.
type Node struct {
	*Zero
	Name, Address string
}

// StartCluster starts a cluster and waits until its nodes are ready. It is killed when the test ends.
func StartCluster(t T, options ClusterOptions) *Cluster {
	t.Helper()
	host := NewHost(t)
	// Without an address of its own, the bridge would take another as ports come and go, and nodes would send to the old one.
	Shell(t, host, fmt.Sprintf(`ip link add %s address 02:00:00:00:00:01 type bridge; ip address add %s/24 dev %[1]s; ip link set %[1]s up
		ip address add %[3]s/32 dev lo; ip address add %s/32 dev lo`, Bridge, ControlAddress, InternetAddress, PrivateAddress))
	c := &Cluster{options: options, Zero: &Zero{&instance{
		Options: Options{
			Host: host, Program: options.Program, Env: options.Env,
			Flags: append([]string{"--listen", ControlAddress + ":7443"}, options.ControlFlags...),
		},
		Dir: filepath.Join(host.Dir, "zero"), owner: t,
	}, t}}
	if options.PostgreSQL {
		c.shareStore()
	}
	c.mountDisk(options.DiskMiB)
	if options.BeforeControl != nil {
		options.BeforeControl(c.Zero)
	}
	c.StartControl()
	for _, flags := range options.Nodes {
		c.Join(flags...)
	}
	for _, n := range c.Nodes {
		c.WaitNode(n, api.NodeReady)
	}
	return c
}

// For is the same cluster, reporting to a subtest.
func (c *Cluster) For(t T) *Cluster {
	same := *c
	same.Zero = c.Zero.For(t)
	return &same
}

// StartControl starts control again after it was killed, and waits until it answers.
func (c *Cluster) StartControl() {
	c.t.Helper()
	c.launch("control")
	c.connect()
	c.dev.Await(func() error {
		_, err := client.Get(c.t.Context(), c.Client, api.ListNodes, client.At())
		return err
	})
}

// Join plugs a new host in, and runs there the command that a join token comes with. It does not wait.
func (c *Cluster) Join(flags ...string) *Node {
	c.t.Helper()
	number, host := c.options.SkipNodes+len(c.Nodes)+1, NewHost(c.owner)
	n := &Node{Name: fmt.Sprint("n", number), Address: fmt.Sprint("192.0.2.", 10+number)}
	command := strings.Fields(Call(c.Zero, api.CreateJoinToken, client.At(), api.NewJoinToken{}).Command)
	n.Zero = &Zero{&instance{
		Options: Options{Host: host, Program: c.options.Program, Env: c.options.Env, Flags: slices.Concat(command[2:], flags)},
		Dir:     filepath.Join(host.Dir, "zero"), Client: c.Client, owner: c.owner,
	}, c.t}
	c.boot(n)
	c.Nodes = append(c.Nodes, n)
	return n
}

// Reboot kills all that runs on a node, and starts its agent on a new host that has only the folder. It does not wait.
func (c *Cluster) Reboot(n *Node) {
	c.t.Helper()
	Shell(c.t, c.Host, "ip link delete "+n.Name)
	n.For(c.t).powerCycle()
	c.boot(n)
}

func (c *Cluster) boot(n *Node) {
	c.t.Helper()
	host, mtu := n.Host, cmp.Or(c.options.MTU, 1500)
	Shell(c.t, c.Host, fmt.Sprintf("ip link add %s mtu %d type veth peer name eth0 mtu %[2]d netns %s; ip link set %[1]s master %[4]s up",
		n.Name, mtu, host.Proc("ns/net"), Bridge))
	// The same after a reboot, since its neighbours remember it.
	Shell(c.t, host, fmt.Sprintf("ip link set eth0 address 02:00:00:00:01:%02x", netip.MustParseAddr(n.Address).As4()[3]))
	Shell(c.t, host, fmt.Sprintf("hostname %s; ip address add %s/24 dev eth0; ip link set eth0 up; ip route add default via %s\n%s",
		n.Name, n.Address, ControlAddress, c.options.Prepare))
	n.For(c.t).mountDisk(c.options.DiskMiB)
	n.StartAgent()
}

// StartAgent starts the node's agent again after it was killed. It does not wait.
func (n *Node) StartAgent() { n.launch("agent") }

// Plug connects a node's cable, or pulls it. The node's own link stays up, as it does when a switch further on fails.
func (c *Cluster) Plug(n *Node, in bool) {
	c.t.Helper()
	if in {
		Shell(c.t, c.Host, "ip link set "+n.Name+" master "+Bridge)
	} else {
		Shell(c.t, c.Host, "ip link set "+n.Name+" nomaster")
	}
}

// WaitNode waits until a node is in a state.
func (c *Cluster) WaitNode(n *Node, state api.NodeState) (found api.Node) {
	c.t.Helper()
	n.For(c.t).Eventually(func() (err error) {
		found, err = client.Get(c.t.Context(), c.Client, api.GetNode, client.At(n.Name))
		if err == nil && found.State != state {
			err = fmt.Errorf("the node %s is %s, not %s: %s", n.Name, found.State, state, found.Reason)
		}
		return err
	})
	return found
}

// NodeOf finds the node that has a unit's pod.
func (c *Cluster) NodeOf(unit api.Unit) *Node {
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == unit.Node })]
}

// Shell runs a script on a host, and returns what it printed. It must succeed.
func Shell(t T, host *sealed.Host, script string) string {
	t.Helper()
	output, err := host.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return string(output)
}

// Pod opens sockets as a process of a running pod would.
type Pod struct {
	api.Unit
	// PID is one of its processes.
	PID      int
	resolver string
}

// Pod finds a unit's pod on its node.
func (c *Cluster) Pod(unit api.Unit) *Pod {
	c.t.Helper()
	return c.NodeOf(unit).For(c.t).Pod(unit)
}

// Pod finds a unit's pod on this host, by the address in the hosts file of one of its processes.
func (z *Zero) Pod(unit api.Unit) (pod *Pod) {
	z.t.Helper()
	z.Eventually(func() error {
		for _, process := range z.PodProcesses() {
			hosts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/root/etc/hosts", process.PID))
			pod = PodOf(process.PID)
			if pod.resolver != "" && strings.Contains(string(hosts), unit.Address.String()+"\t") {
				pod.Unit = unit
				return nil
			}
		}
		return fmt.Errorf("no process has the address %s of the unit %s", unit.Address, unit.Key)
	})
	return pod
}

// PodOf is the pod of a process. Its unit is left empty.
func PodOf(pid int) *Pod {
	pod := &Pod{PID: pid}
	conf, _ := os.ReadFile(pod.Path("/etc/resolv.conf"))
	if _, rest, ok := strings.Cut(string(conf), "nameserver "); ok {
		pod.resolver = strings.Fields(rest)[0] + ":53"
	}
	return pod
}

// Path is how this process reaches a path as the pod's process sees it.
func (p *Pod) Path(path string) string { return fmt.Sprintf("/proc/%d/root%s", p.PID, path) }

// InNetwork calls f on a thread in the pod's network namespace.
func (p *Pod) InNetwork(f func() error) error {
	return sealed.InNetwork(fmt.Sprintf("/proc/%d/ns/net", p.PID), f)
}

// Dial connects from the pod. A name is looked up at the pod's resolver each time.
func (p *Pod) Dial(ctx context.Context, network, address string) (conn net.Conn, _ error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddr(host); err != nil {
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return p.Dial(ctx, network, p.resolver)
		}}
		found, err := resolver.LookupNetIP(ctx, "ip4", host+".")
		if err != nil {
			return nil, err
		}
		host = found[0].Unmap().String()
	}
	err = p.InNetwork(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(host, port))
		return err
	})
	return conn, err
}

// Get fetches a URL from the pod, on a new connection, and returns the body of an answer of 200.
func (p *Pod) Get(ctx context.Context, url string) (string, error) { return get(ctx, p.Dial, url) }
