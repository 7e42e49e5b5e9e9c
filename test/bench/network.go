package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
)

const (
	fewServices = 10
	sinkPort    = 9000
	// firstPublicPort starts the ports of the services that fill the balancers.
	firstPublicPort = 1024
)

// mesh is three nodes that each know a number of services, and each have a pod that calls the workloads flip and sink.
type mesh struct {
	*lab.Cluster
	t       *trial
	callers []*lab.Pod
	// flip and sink are those workloads' stable addresses and ports. The first caller shares its node with sink.
	flip, sink string
}

func helloSpec(name string, replicas int, port int) spec.Spec {
	return spec.Spec{Name: name, Settings: spec.Settings{Replicas: &replicas}, Pod: spec.Pod{
		Containers: []spec.Container{{Name: workload, Image: helloImage, Limits: spec.Limits{CPU: cpus, MemoryMiB: memoryMiB}}},
		Listens:    []spec.Listen{{Name: "p", Port: spec.ListenPort(port)}},
	}}
}

func (t *trial) startCluster(nodes int) (*lab.Cluster, *zeroSide) { return t.startStore(nodes, false) }

// startStore gives control the image, and a way to apply specs.
func (t *trial) startStore(nodes int, postgreSQL bool) (*lab.Cluster, *zeroSide) {
	c := lab.StartCluster(t, lab.ClusterOptions{
		PostgreSQL: postgreSQL,
		Nodes:      slices.Repeat([][]string{{"--oci-runtime", t.ociRuntime}}, nodes),
		Prepare:    "if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi",
	})
	z := &zeroSide{t: t, zero: c.Zero}
	z.pushHello()
	return c, z
}

func (t *trial) startMesh(services int) *mesh {
	c, z := t.startCluster(3)
	m := &mesh{Cluster: c, t: t}
	t.parallel(t.Clients, 2, services, func(i int) error {
		idle := helloSpec(fmt.Sprint("idle-", i), 0, helloPort)
		idle.Pod.Listens[0].Public = &spec.Public{Port: firstPublicPort + i} // so that every node has it
		return z.planAndApply(idle)
	})
	flip, caller := helloSpec("flip", 0, helloPort), helloSpec("caller", 0, helloPort)
	flip.Pod.Policy = &spec.Policy{}
	caller.Kind, caller.Settings.Replicas, caller.Pod.Listens = spec.Daemon, nil, nil
	caller.Pod.Connects = []spec.Connect{{Workload: "flip", Port: spec.PortRef{Name: "p"}},
		{Workload: "sink", Port: spec.PortRef{Name: "p"}}}
	silent := helloSpec("sink", 1, sinkPort)
	silent.Pod.DefaultReadiness = spec.ReadinessNone // its port opens only below, from outside
	t.must(errors.Join(z.planAndApply(flip), z.planAndApply(silent), z.planAndApply(caller)))
	sink := c.Pod(c.WaitState("sink", api.WorkloadReady)[0])
	t.startSink(sink.InNetwork)
	for _, unit := range c.WaitState("caller", api.WorkloadReady) {
		m.callers = append(m.callers, c.Pod(unit))
		if unit.Node == sink.Node {
			slices.Reverse(m.callers)
		}
	}
	m.flip, m.sink = t.resolve(m.callers[0], "flip", helloPort), t.resolve(m.callers[0], "sink", sinkPort)
	m.Eventually(func() error { return m.callers[0].InNetwork(func() error { return dialAndReset(m.sink) }) })
	return m
}

func (t *trial) resolve(caller *lab.Pod, name string, port int) (address string) {
	conn, err := caller.Dial(t.ctx, "udp", fmt.Sprintf("%s:%d", name, port))
	t.must(err)
	defer conn.Close()
	return conn.RemoteAddr().String()
}

// startSink reads and drops whatever comes to the sink's port in a network.
func (t *trial) startSink(inNetwork func(func() error) error) {
	var listener net.Listener
	t.must(inNetwork(func() (err error) {
		listener, err = net.Listen("tcp4", fmt.Sprint(":", sinkPort))
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	go func() {
		buffer := make([]byte, 1<<18)
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{conn}, buffer) // the wrappers keep the buffer in use
			conn.Close()
		}
	}()
}

// dialAndReset opens a connection and resets it, so that ports do not run out.
func dialAndReset(address string) error {
	conn, err := net.DialTimeout("tcp4", address, lab.Timeout)
	if err != nil {
		return err
	}
	return errors.Join(conn.(*net.TCPConn).SetLinger(0), conn.Close())
}

// timeReadiness starts a pod, and times from its ready signal until a caller on each node has reached it.
func (m *mesh) timeReadiness() float64 {
	m.Scale("flip", 1)
	pod := m.Pod(m.WaitUnit("flip", "to run", func(u api.Unit) bool {
		return u.Address.IsValid() && len(u.Containers) > 0 && u.Containers[0].State == api.ContainerRunning
	}))
	m.Eventually(func() error {
		return pod.InNetwork(func() error { return dialAndReset(fmt.Sprint("127.0.0.1:", helloPort)) })
	})
	signals := http.Client{Transport: &http.Transport{DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", fmt.Sprintf("/proc/%d/root/zaroz/signal.sock", pod.PID))
		}}}
	took := milliseconds(func() {
		response, err := signals.Post("http://pod/signals/ready", "", nil)
		m.t.must(err)
		response.Body.Close()
		m.t.parallel(len(m.callers), 0, len(m.callers), func(i int) error {
			return m.callers[i].InNetwork(func() error {
				for start := time.Now(); ; time.Sleep(500 * time.Microsecond) {
					if err := dialAndReset(m.flip); !errors.Is(err, syscall.ECONNREFUSED) || time.Since(start) > lab.Timeout {
						return err
					}
				}
			})
		})
	})
	m.Scale("flip", 0)
	m.WaitUnits("flip", "to be gone", func(units []api.Unit) bool { return len(units) == 0 })
	return took
}

// timeConnect is the median time to open and reset a connection through a stable address.
func (m *mesh) timeConnect() float64 {
	times := make([]float64, 200)
	m.t.must(m.callers[0].InNetwork(func() (err error) {
		for i := 0; i < len(times) && err == nil; i++ {
			times[i] = milliseconds(func() { err = dialAndReset(m.sink) })
		}
		return err
	}))
	return median(times)
}

// balancing asks two clusters in turn, so that a change in the machine's speed falls on both.
func balancing(t *trial) {
	few, many := t.startMesh(fewServices), t.startMesh(t.Services)
	t.rest()
	var all []float64
	for range t.rounds {
		var changeFew, changeMany, connectFew, connectMany []float64
		for range t.Changes {
			changeFew, changeMany = append(changeFew, few.timeReadiness()), append(changeMany, many.timeReadiness())
			connectFew, connectMany = append(connectFew, few.timeConnect()), append(connectMany, many.timeConnect())
		}
		all = slices.Concat(all, changeFew, changeMany)
		t.record("endpoint", median(changeFew))
		t.record("endpoint-growth", median(changeMany)/median(changeFew))
		t.record("connect", median(connectFew))
		t.record("connect-growth", median(connectMany)/median(connectFew))
	}
	slices.Sort(all)
	t.record("readiness", all[(len(all)*99+99)/100-1])
}

// timeStream is how long a TCP connection takes to carry 256 MiB.
func (t *trial) timeStream(dial func(ctx context.Context, network, address string) (net.Conn, error), address string) float64 {
	conn, err := dial(t.ctx, "tcp", address)
	t.must(err)
	defer conn.Close()
	block := make([]byte, 1<<18)
	return milliseconds(func() {
		for range 1024 {
			_, err := conn.Write(block)
			t.must(err)
		}
	})
}

func throughput(t *trial) {
	m, left, right := t.startMesh(fewServices), lab.NewHost(t), lab.NewHost(t)
	lab.Shell(t, left, "ip link add eth0 type veth peer name eth0 netns "+right.Proc("ns/net")+
		"; ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up")
	lab.Shell(t, right, "ip address add 192.0.2.2/24 dev eth0; ip link set eth0 up")
	t.startSink(right.InNetwork)
	t.rest()
	for range 10 * t.rounds {
		t.record("throughput", t.timeStream(m.callers[0].Dial, m.sink)/t.timeStream(left.Dial, fmt.Sprint("192.0.2.2:", sinkPort)))
	}
}
