package usage

import (
	"fmt"
	"testing"
	"time"

	"github.com/zero/zero/schemas/api"
)

func TestRoutesAddUpOverNodesThroughARestart(t *testing.T) {
	reading := func(second int64, quick, slow, failed uint64) api.NodeUsage {
		return api.NodeUsage{At: time.Unix(second, 0), LatencyBounds: []float64{0.01, 1}, Routes: []api.RouteUsage{{
			Workload: "web", Requests: quick + slow, Answers: []uint64{0, quick + slow - failed, 0, 0, failed},
			Latencies: []uint64{quick, slow, 0},
		}}}
	}
	loads := routeLoads(
		map[string]api.NodeUsage{"a": reading(10, 0, 1000, 0), "b": reading(50, 5, 0, 1), "restarted": reading(10, 900, 0, 900)},
		map[string]api.NodeUsage{
			"a": reading(12, 96, 1000, 0), "b": reading(54, 5, 4, 3), "restarted": reading(12, 7, 0, 0), "new": reading(12, 30, 0, 0),
		})
	r := loads[0]
	got := fmt.Sprint(len(loads), r.RequestRate, r.ErrorRate, r.P50Seconds, r.P99Seconds, r.Requests, r.Errors)
	if want := "1 49 0.5 0.01 1 1142 3"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
