package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"

	"github.com/zero/zero/network/podnet"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// Connected starts the agent's health while it has a session with control.
const Connected = "Connected to control"

func (n *node) serveHealth(ctx context.Context) {
	if serving := n.config.Serving; serving != nil {
		n.goRun(func() { serving(ctx, func() string { return n.health(ctx) }, n.metrics()) })
	}
}

// health returns only once the link and each pod's loop have responded, and then says how the node is doing.
func (n *node) health(ctx context.Context) string {
	live := 0
	for id, w := range n.all() {
		w.Ping(ctx.Done())
		if n.livePod(id) != nil {
			live++
		}
	}
	if err := n.link.SessionError(); err != nil {
		return fmt.Sprintf("No session with control: %v; pods: %d", err, live)
	}
	return fmt.Sprintf("%s; pods: %d", Connected, live)
}

func (n *node) usage() api.NodeUsage {
	var usage api.NodeUsage
	n.addRouteUsage(&usage)
	usage.At = time.Now().UTC()
	traffic := podnet.AllTraffic()
	for id, w := range n.all() {
		if used, live := w.Usage(); live {
			used.ReceivedBytes, used.SentBytes = traffic[podnet.Name(id)].Received, traffic[podnet.Name(id)].Sent
			usage.Pods = append(usage.Pods, used)
		}
	}
	slices.SortFunc(usage.Pods, func(a, b api.PodUsage) int { return cmp.Compare(a.Pod, b.Pod) })
	return usage
}

func podMetric(name, help string, more ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"namespace", "workload", "unit"}, more...), nil)
}

var (
	agentInfo      = prometheus.NewDesc("zero_agent_info", "Always 1.", []string{"version", "oci_runtime"}, nil)
	agentConnected = prometheus.NewDesc("zero_agent_connected", "Whether the agent has a session with control.", nil, nil)
	agentDiskLow   = prometheus.NewDesc("zero_agent_disk_low", "Whether the node's disk is nearly full.", nil, nil)
	agentPods      = prometheus.NewDesc("zero_agent_pods", "Pods that the node runs.", nil, nil)

	podReady    = podMetric("zero_pod_ready", "Whether the pod is ready.", "pod")
	podReceived = podMetric("zero_pod_received_bytes_total", "Bytes that the pod has received.", "pod")
	podSent     = podMetric("zero_pod_sent_bytes_total", "Bytes that the pod has sent.", "pod")

	containerCPU = podMetric("zero_container_cpu_seconds_total", "Time that the container's run has spent on a core.",
		"pod", "container")
	containerThrottled = podMetric("zero_container_throttled_seconds_total", "Time that its CPU limit has held it back.",
		"pod", "container")
	containerMemory    = podMetric("zero_container_memory_bytes", "Its memory, without idle file cache.", "pod", "container")
	containerLimit     = podMetric("zero_container_memory_limit_bytes", "Its memory limit.", "pod", "container")
	containerProcesses = podMetric("zero_container_processes", "Its processes and threads.", "pod", "container")
	containerOOMKills  = podMetric("zero_container_oom_kills_total", "Its processes killed for memory.", "pod", "container")
	containerRestarts  = podMetric("zero_container_restarts_total", "Its restarts within the pod.", "pod", "container")
)

// collect reads the kernel's counters when it is asked, so metrics cost nothing between scrapes.
func (n *node) collect(out chan<- prometheus.Metric) {
	var labels []string
	gauge := func(of *prometheus.Desc, value int64) {
		out <- prometheus.MustNewConstMetric(of, prometheus.GaugeValue, float64(value), labels...)
	}
	counter := func(of *prometheus.Desc, value float64) {
		out <- prometheus.MustNewConstMetric(of, prometheus.CounterValue, value, labels...)
	}
	usage := n.usage()
	collectRoutes(usage, out)
	pods, truth := usage.Pods, map[bool]int64{true: 1}
	gauge(agentConnected, truth[n.link.SessionError() == nil])
	gauge(agentDiskLow, truth[n.layout.DiskIsLow()])
	gauge(agentPods, int64(len(pods)))
	labels = []string{n.config.Version, n.ociRuntime}
	gauge(agentInfo, 1)
	for _, p := range pods {
		labels = []string{p.Namespace, p.Workload, p.Unit, p.Pod}
		gauge(podReady, truth[p.Ready])
		counter(podReceived, float64(p.ReceivedBytes))
		counter(podSent, float64(p.SentBytes))
		for _, c := range p.Containers {
			labels = append(labels[:4], c.Name)
			counter(containerCPU, c.CPUSeconds)
			counter(containerThrottled, c.ThrottledSeconds)
			counter(containerRestarts, float64(c.Restarts))
			counter(containerOOMKills, float64(c.OOMKills))
			gauge(containerMemory, c.MemoryBytes)
			gauge(containerLimit, c.MemoryLimitBytes)
			gauge(containerProcesses, c.Processes)
		}
	}
}

// nodeCollector describes nothing ahead, since its series come and go with the pods.
type nodeCollector struct{ *node }

func (nodeCollector) Describe(chan<- *prometheus.Desc)       {}
func (c nodeCollector) Collect(out chan<- prometheus.Metric) { c.collect(out) }

func (n *node) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(nodeCollector{n}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

func (n *node) metrics() http.Handler {
	return promhttp.HandlerFor(n.registry(), promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

// read answers control's call for a reading.
func (n *node) read(reading link.UsageFormat, out io.Writer) error {
	switch reading {
	case link.Usage:
		return json.MarshalWrite(out, n.usage())
	case link.Metrics:
		families, err := n.registry().Gather()
		for _, family := range families {
			if err == nil {
				_, err = expfmt.MetricFamilyToText(out, family)
			}
		}
		return err
	}
	return api.Errorf(api.Invalid, "the node's agent does not know this reading: upgrade it")
}
