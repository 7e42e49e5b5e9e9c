package link

import (
	"strconv"
	"strings"
)

// SplitReason takes the log line out of a reason that an agent of protocol 1 wrote.
func SplitReason(written string) (reason, lastOutput string) {
	before, after, _ := strings.Cut(written, ", and last wrote ")
	quoted, err := strconv.QuotedPrefix(after)
	if err != nil {
		return before, ""
	}
	lastOutput, _ = strconv.Unquote(quoted)
	return before + after[len(quoted):], strings.ToValidUTF8(lastOutput, "\uFFFD")
}

// Upgrade changes a report from an agent of a protocol into what a present one would have sent.
func (r *Report) Upgrade(protocol int) {
	if protocol >= 2 {
		return
	}
	for i := range r.Pods {
		status := &r.Pods[i]
		status.Reason, status.LastOutput = SplitReason(status.Reason)
		for j := range status.Lifecycle.Events {
			data := &status.Lifecycle.Events[j].Data
			data.Reason, _ = SplitReason(data.Reason)
		}
	}
}
