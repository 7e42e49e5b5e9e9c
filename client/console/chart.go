package console

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zero/zero/client/wording"
)

// The size of a chart's drawing, which the style sheet stretches.
const chartWidth, chartHeight = 300, 100

// chart is one measure over time.
type chart struct {
	Title string
	// Now is the latest value, and Detail says more of it. Both are empty while none is known.
	Now, Detail string
	// Top and Window label the axes.
	Top, Window string
	// Line, Area and Errors are SVG paths.
	Line, Area, Errors string
}

// charts draws a subject's CPU and memory, and its requests if it serves any host name.
func (h *history) charts(of subject) []chart {
	samples, gap := h.of(of)
	p := plot{samples: samples, gap: gap, end: time.Now(), window: historyLength}
	for _, window := range []time.Duration{10 * time.Minute, 5 * time.Minute, 2 * time.Minute, time.Minute} {
		if len(samples) == 0 || p.end.Sub(samples[0].at) <= window {
			p.window = window
		}
	}
	last := h.last(of)
	if last != nil {
		p.end = last.at
	}
	cpu, _ := p.draw("CPU", func(s sample) float64 { return s.cores }, 0.01, 10, cores)
	memory, _ := p.draw("Memory", func(s sample) float64 { return s.memory }, 1<<20, 1024, bytesText)
	requests, top := p.draw("Requests", func(s sample) float64 { return s.requestRate }, 1, 10, perSecond)
	if slices.ContainsFunc(samples, func(s sample) bool { return s.errorRate > 0 }) {
		requests.Errors, _ = p.paths(func(s sample) float64 { return s.errorRate }, top)
	}
	if last != nil {
		cpu.Now, memory.Now, requests.Now = cores(last.cores), bytesText(last.memory), perSecond(last.requestRate)
		if last.memoryLimit > 0 {
			memory.Detail = "of " + bytesText(last.memoryLimit) + " allowed"
		}
		requests.Detail = perSecond(last.errorRate) + " with 5xx"
	}
	if slices.ContainsFunc(samples, func(s sample) bool { return s.served }) {
		return []chart{cpu, memory, requests}
	}
	return []chart{cpu, memory}
}

func cores(value float64) string     { return fmt.Sprintf("%.2f cores", value) }
func bytesText(value float64) string { return wording.ByteSize(int64(value)) }
func perSecond(value float64) string { return fmt.Sprintf("%.1f/s", value) }

// plot places samples in a window of time.
type plot struct {
	samples     []sample
	gap, window time.Duration
	end         time.Time
}

// draw scales a chart to a round number of a unit, whose next larger one is so many times it.
func (p plot) draw(title string, value func(sample) float64, unit, times float64, label func(float64) string) (_ chart, top float64) {
	highest := 0.0
	for _, s := range p.samples {
		highest = max(highest, value(s))
	}
	for highest >= unit*times {
		unit *= times
	}
	top = unit * roundUp(1.1*highest/unit)
	c := chart{Title: title, Top: label(top), Window: fmt.Sprintf("%.0f min ago", p.window.Minutes())}
	c.Line, c.Area = p.paths(value, top)
	return c, top
}

// roundUp gives the first of 1, 2, 5, 10, 20 and so on that is not less.
func roundUp(value float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, digit := range []float64{1, 2, 5} {
			if digit*power >= value {
				return digit * power
			}
		}
	}
}

// paths leaves a gap where readings are missing.
func (p plot) paths(value func(sample) float64, top float64) (line, area string) {
	x := func(s sample) float64 { return chartWidth * (1 - float64(p.end.Sub(s.at))/float64(p.window)) }
	for rest := p.samples; len(rest) > 0; {
		length := 1
		for length < len(rest) && rest[length].at.Sub(rest[length-1].at) <= p.gap {
			length++
		}
		points := strings.Join(wording.Each(rest[:length], func(s sample) string {
			return fmt.Sprintf("%.1f,%.1f", x(s), chartHeight*(1-value(s)/top))
		}), " ")
		line += "M" + points
		area += fmt.Sprintf("M%.1f,%d %s %.1f,%[2]dZ", x(rest[0]), chartHeight, points, x(rest[length-1]))
		rest = rest[length:]
	}
	return line, area
}
