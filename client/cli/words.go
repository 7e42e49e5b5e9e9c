package cli

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
)

const day = 24 * time.Hour

// span gives a length of time in its largest useful unit.
func span(d time.Duration) string {
	d = max(d, 0).Round(time.Second)
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d.Round(time.Minute)/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d.Round(time.Hour)/time.Hour)
	}
	return fmt.Sprintf("%dd", d.Round(day)/day)
}

func ago(t time.Time) string { return span(time.Since(t)) + " ago" }

func fromNow(t time.Time) string { return "in " + span(time.Until(t)) }

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func byteSize(bytes int64) string {
	size, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}

func count(number int, noun string) string {
	if number != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", number, noun)
}

// joined puts a separator between the parts that are not empty.
func joined(separator string, parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, separator)
}

// someOf lists the first few of many.
func someOf(words []string) string {
	const most = 4
	if len(words) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(words[:most-1], ", "), len(words)-most+1)
	}
	return strings.Join(words, ", ")
}

// prefixed is empty where the text is.
func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func expiry(at time.Time) string {
	switch {
	case at.IsZero():
		return "never"
	case at.Before(time.Now()):
		return "expired " + ago(at)
	}
	return fromNow(at)
}

func mebibytes(size int) string {
	if size == 0 {
		return ""
	}
	return byteSize(int64(size) << 20)
}

// address is empty where there is none.
func address(ip netip.Addr) string {
	if !ip.IsValid() {
		return ""
	}
	return ip.String()
}
