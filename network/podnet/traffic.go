package podnet

import (
	"os"
	"strconv"
	"strings"
)

// Traffic is how many bytes a pod has received and sent.
type Traffic struct{ Received, Sent int64 }

// AllTraffic gives the traffic behind each link, by Name.
func AllTraffic() map[string]Traffic {
	table, _ := os.ReadFile("/proc/net/dev")
	return parseTraffic(string(table))
}

func parseTraffic(table string) map[string]Traffic {
	all := map[string]Traffic{}
	for line := range strings.Lines(table) {
		name, counters, _ := strings.Cut(line, ":")
		if fields := strings.Fields(counters); len(fields) > 8 {
			// What the node's end receives, the pod has sent.
			sent, _ := strconv.ParseInt(fields[0], 10, 64)
			received, _ := strconv.ParseInt(fields[8], 10, 64)
			all[strings.TrimSpace(name)] = Traffic{received, sent}
		}
	}
	return all
}
