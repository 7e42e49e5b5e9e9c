package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/zero/zero/schemas/api"
)

// maxLiveRoutes leaves room on the terminal for the pods.
const maxLiveRoutes = 10

var failureAdvice = map[api.FailureCause]string{
	api.FailureRefused:     "the connection was refused; have the program listen at that port, on 0.0.0.0",
	api.FailureUnreachable: "the pod took no connection in time; it is overloaded, or its node cannot be reached",
	api.FailureClosed:      "the pod closed the connection without an answer; see its logs",
	api.FailureBadAnswer:   "the pod's answer was not plain HTTP/1.1; turn its own TLS off, or set h2c if it speaks gRPC",
	api.FailureH2C:         "the pod gave no answer in HTTP/2; see its logs, and remove h2c unless it speaks that without TLS",
}

type routeName struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Port      string `json:"port"`
}

// routeLoad is what a route has answered between two readings, on all nodes together.
type routeLoad struct {
	routeName
	// Requests and Errors count from each agent's start. An error is an answer of 5xx.
	Requests uint64 `json:"requests"`
	Errors   uint64 `json:"errors"`
	// The rates are a second.
	RequestRate float64 `json:"request_rate"`
	ErrorRate   float64 `json:"error_rate"`
	// Each percentile is the upper bound of its bucket, and absent with no request.
	P50Seconds float64 `json:"p50_seconds,omitzero"`
	P99Seconds float64 `json:"p99_seconds,omitzero"`
	// Failures counts the proxy's own answers of 502 by their cause, from each agent's start.
	Failures map[api.FailureCause]uint64 `json:"failures,omitempty"`

	// latencies counts the answers by their bucket's upper bound. The slowest are put with the last bound.
	latencies map[float64]uint64
}

// routeLoads compares each node's reading with its earlier one, and lists the busiest route first.
func routeLoads(earlier, latest map[string]api.NodeUsage) (list []routeLoad) {
	loads := map[routeName]*routeLoad{}
	for node, reading := range latest {
		before := map[routeName]api.RouteUsage{}
		for _, r := range earlier[node].Routes {
			before[routeName{r.Namespace, r.Workload, r.Port}] = r
		}
		seconds := reading.At.Sub(earlier[node].At).Seconds()
		for _, r := range reading.Routes {
			name := routeName{r.Namespace, r.Workload, r.Port}
			if loads[name] == nil {
				loads[name] = &routeLoad{routeName: name, Failures: map[api.FailureCause]uint64{}, latencies: map[float64]uint64{}}
			}
			load := loads[name]
			load.Requests, load.Errors = load.Requests+r.Requests, load.Errors+r.Errors()
			for _, failure := range r.Failures {
				load.Failures[failure.Cause] += failure.Count
			}
			if was, known := before[name]; known && seconds > 0 && r.Requests >= was.Requests { // or else its agent has restarted
				load.addInterval(was, r, seconds, reading.LatencyBounds)
			}
		}
	}
	for _, load := range loads {
		load.P50Seconds, load.P99Seconds = load.percentile(0.5), load.percentile(0.99)
		list = append(list, *load)
	}
	slices.SortFunc(list, func(x, y routeLoad) int {
		return cmp.Or(cmp.Compare(y.RequestRate, x.RequestRate), cmp.Compare(y.Requests, x.Requests),
			cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Workload, y.Workload), cmp.Compare(x.Port, y.Port))
	})
	return list
}

func (l *routeLoad) addInterval(was, now api.RouteUsage, seconds float64, bounds []float64) {
	l.RequestRate += float64(now.Requests-was.Requests) / seconds
	l.ErrorRate += float64(now.Errors()-min(was.Errors(), now.Errors())) / seconds
	if len(now.Latencies) != len(bounds)+1 || len(bounds) == 0 {
		return
	}
	for i, count := range now.Latencies {
		if i < len(was.Latencies) {
			count -= min(was.Latencies[i], count)
		}
		l.latencies[bounds[min(i, len(bounds)-1)]] += count
	}
}

// percentile gives the bound within which that share of the answers came, or 0 if there were none.
func (l *routeLoad) percentile(share float64) float64 {
	var total, within uint64
	var bounds []float64
	for bound, count := range l.latencies {
		total, bounds = total+count, append(bounds, bound)
	}
	slices.Sort(bounds)
	for _, bound := range bounds {
		within += l.latencies[bound]
		if within > 0 && float64(within) >= share*float64(total) {
			return bound
		}
	}
	return 0
}

func (a *app) showRoutes(routes []routeLoad, live, withFailures bool) {
	if len(routes) == 0 {
		return
	}
	shown := routes
	if live {
		shown = routes[:min(len(routes), maxLiveRoutes)]
	}
	latency := func(seconds float64) string {
		if seconds == 0 {
			return "-"
		}
		return fmt.Sprint(seconds*1000, "ms")
	}
	a.out.table("ROUTE REQUESTS/S ERRORS/S P50 P99 REQUESTS ERRORS", each(shown, func(r routeLoad) []string {
		return []string{
			a.routeLabel(r), fmt.Sprintf("%.1f", r.RequestRate), fmt.Sprintf("%.1f", r.ErrorRate),
			latency(r.P50Seconds), latency(r.P99Seconds), strconv.FormatUint(r.Requests, 10), strconv.FormatUint(r.Errors, 10),
		}
	}))
	if more := len(routes) - len(shown); more > 0 {
		a.out.say(faint, "and %s; --once shows all", count(more, "quieter route"))
	}
	if withFailures {
		a.showFailures(shown)
	}
	a.out.write("\n")
}

func (a *app) showFailures(routes []routeLoad) {
	for _, r := range routes {
		for _, cause := range slices.Sorted(maps.Keys(r.Failures)) {
			a.out.say(plain, "%s: %s got a 502: %s", a.routeLabel(r), count(int(r.Failures[cause]), "request"),
				cmp.Or(failureAdvice[cause], string(cause)))
		}
	}
}

func (a *app) routeLabel(r routeLoad) string {
	if r.Namespace != a.namespace() {
		return r.Workload + "." + r.Namespace + ":" + r.Port
	}
	return r.Workload + ":" + r.Port
}
