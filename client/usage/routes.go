package usage

import (
	"cmp"
	"slices"

	"github.com/zero/zero/schemas/api"
)

type routeName struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Port      string `json:"port"`
}

// Route is what a route has answered between two readings, on all nodes together.
type Route struct {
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
func routeLoads(earlier, latest map[string]api.NodeUsage) (list []Route) {
	loads := map[routeName]*Route{}
	for node, reading := range latest {
		before := map[routeName]api.RouteUsage{}
		for _, r := range earlier[node].Routes {
			before[routeName{r.Namespace, r.Workload, r.Port}] = r
		}
		seconds := reading.At.Sub(earlier[node].At).Seconds()
		for _, r := range reading.Routes {
			name := routeName{r.Namespace, r.Workload, r.Port}
			if loads[name] == nil {
				loads[name] = &Route{routeName: name, Failures: map[api.FailureCause]uint64{}, latencies: map[float64]uint64{}}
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
	slices.SortFunc(list, func(x, y Route) int {
		return cmp.Or(cmp.Compare(y.RequestRate, x.RequestRate), cmp.Compare(y.Requests, x.Requests),
			cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Workload, y.Workload), cmp.Compare(x.Port, y.Port))
	})
	return list
}

func (l *Route) addInterval(was, now api.RouteUsage, seconds float64, bounds []float64) {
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
func (l *Route) percentile(share float64) float64 {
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
