package wording

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Span gives a length of time in its largest useful unit.
func Span(d time.Duration) string {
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

// Ago says how long ago a time was.
func Ago(t time.Time) string { return Span(time.Since(t)) + " ago" }

// FromNow says how far off a time is.
func FromNow(t time.Time) string { return "in " + Span(time.Until(t)) }

// Timestamp gives a time in UTC, to the second.
func Timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// ByteSize gives a size in its largest binary unit.
func ByteSize(bytes int64) string {
	size, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}

// Count gives a number with its noun, which has a regular plural.
func Count(number int, noun string) string {
	if number != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", number, noun)
}

// Joined puts a separator between the parts that are not empty.
func Joined(separator string, parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, separator)
}

// SomeOf lists the first few of many.
func SomeOf(words []string) string {
	const most = 4
	if len(words) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(words[:most-1], ", "), len(words)-most+1)
	}
	return strings.Join(words, ", ")
}

// Prefixed is empty where the text is.
func Prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// Expiry says when something expires, or did.
func Expiry(at time.Time) string {
	switch {
	case at.IsZero():
		return "never"
	case at.Before(time.Now()):
		return "expired " + Ago(at)
	}
	return FromNow(at)
}

// Mebibytes is ByteSize for a size in MiB, and empty for none.
func Mebibytes(size int) string {
	if size == 0 {
		return ""
	}
	return ByteSize(int64(size) << 20)
}

// Address is empty where there is none.
func Address(ip netip.Addr) string {
	if !ip.IsValid() {
		return ""
	}
	return ip.String()
}

// RelativeTime is Ago or FromNow, and empty for the zero time.
func RelativeTime(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case t.After(time.Now()):
		return FromNow(t)
	}
	return Ago(t)
}

// Each converts every item of a list.
func Each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
