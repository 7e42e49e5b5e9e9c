package console

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/client/usage"
	"github.com/zero/zero/internal/loop"
	"github.com/zero/zero/schemas/api"
)

const (
	// historyLength is how far back the charts go. Zero stores no history of usage, so they start with the console.
	historyLength = 15 * time.Minute
	// sampleInterval is the least time between two readings of a node, and timePerNode spreads those of a large cluster out.
	sampleInterval = 5 * time.Second
	timePerNode    = 100 * time.Millisecond
)

// subject is what a chart is about: a workload, a node, or with neither all that the token may see.
type subject struct{ namespace, workload, node string }

// sample is what a subject used at one time.
type sample struct {
	at                         time.Time
	cores, memory, memoryLimit float64
	requestRate, errorRate     float64
	// served is set if it has a host name.
	served bool
}

// history keeps the recent samples of every subject.
type history struct {
	mutex    sync.Mutex
	samples  map[subject][]sample
	latest   usage.Reading
	interval time.Duration
}

func newHistory() *history { return &history{samples: map[subject][]sample{}} }

func (h *history) follow(ctx context.Context, control *client.Client) {
	var meter usage.Meter
	for readings := 0; ; readings++ {
		list, err := get(ctx, control, api.ListNodes, client.At())
		interval := max(sampleInterval, time.Duration(len(list.Nodes))*timePerNode)
		if err == nil { // the mirror tells of a failure, and the charts have a gap
			reading := meter.Read(ctx, control, slices.DeleteFunc(list.Nodes, func(n api.Node) bool { return !n.Connected }))
			if readings > 0 { // the first has no rates
				h.add(time.Now(), reading, interval)
			}
		}
		if readings < 2 { // so that the first page soon has a line to draw
			interval /= 5
		}
		if !loop.Sleep(ctx, interval) {
			return
		}
	}
}

func (h *history) add(now time.Time, reading usage.Reading, interval time.Duration) {
	sums := map[subject]sample{}
	for _, pod := range reading.Pods {
		for _, of := range []subject{{}, {node: pod.Node}, {namespace: pod.Namespace, workload: pod.Workload}} {
			sum := sums[of]
			sum.cores += pod.Cores
			sum.memory += float64(pod.Total.MemoryBytes)
			sum.memoryLimit += float64(pod.Total.MemoryLimitBytes)
			sums[of] = sum
		}
	}
	for _, route := range reading.Routes {
		for _, of := range []subject{{}, {namespace: route.Namespace, workload: route.Workload}} {
			sum := sums[of]
			sum.requestRate += route.RequestRate
			sum.errorRate += route.ErrorRate
			sum.served = true
			sums[of] = sum
		}
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.latest, h.interval = reading, interval
	for of, sum := range sums {
		sum.at = now
		h.samples[of] = append(h.samples[of], sum)
	}
	for of, samples := range h.samples {
		first := slices.IndexFunc(samples, func(s sample) bool { return now.Sub(s.at) <= historyLength })
		if first < 0 {
			delete(h.samples, of)
		} else {
			h.samples[of] = samples[first:]
		}
	}
}

// of gives a subject's samples, oldest first, and the time after which a missing one is a gap.
func (h *history) of(what subject) (samples []sample, gap time.Duration) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.samples[what], 3 * h.interval
}

// last is a subject's present use, or nil if that is not known.
func (h *history) last(what subject) *sample {
	samples, gap := h.of(what)
	if len(samples) == 0 || time.Since(samples[len(samples)-1].at) > gap {
		return nil
	}
	return &samples[len(samples)-1]
}

// reading is the latest one, which callers must not change.
func (h *history) reading() usage.Reading {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.latest
}
