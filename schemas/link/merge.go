package link

import (
	"cmp"
	"maps"
	"slices"

	"github.com/zero/zero/schemas/unit"
)

// WithClaimOf is the status with what an earlier one of the same session said only once: the claim that the pod holds,
// and what it has published.
func (s PodStatus) WithClaimOf(earlier PodStatus) PodStatus {
	s.Lifecycle.Published = cmp.Or(s.Lifecycle.Published, earlier.Lifecycle.Published)
	released := slices.ContainsFunc(s.Lifecycle.Events, func(event Event) bool { return event.Type == unit.EventReleased })
	if earlier.Lifecycle.Claim != nil && !released {
		s.Lifecycle.Claim = earlier.Lifecycle.Claim
	}
	return s
}

// MergeReports gives one report that says what several of a session do. It takes them over.
func MergeReports(reports []Report) (merged Report) {
	places := map[string]int{}
	for _, report := range reports {
		merged.Host, merged.Storage = cmp.Or(report.Host, merged.Host), cmp.Or(report.Storage, merged.Storage)
		if next, earlier := report.Network, merged.Network; next != nil && earlier != nil && earlier.Denials != nil {
			maps.Copy(earlier.Denials, next.Denials)
			next.Denials = earlier.Denials
		}
		merged.Network = cmp.Or(report.Network, merged.Network)
		merged.Demands = cmp.Or(report.Demands, merged.Demands)
		for _, status := range report.Pods {
			if i, seen := places[status.Pod]; seen {
				merged.Pods[i] = status.WithClaimOf(merged.Pods[i])
			} else {
				places[status.Pod], merged.Pods = len(merged.Pods), append(merged.Pods, status)
			}
		}
	}
	return merged
}
