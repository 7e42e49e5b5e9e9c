package link

import (
	"cmp"
	"maps"
	"slices"

	"github.com/zero/zero/schemas/unit"
)

// Following is the status with what an earlier one of the same session said only once: the claim that the pod holds.
func (s PodStatus) Following(earlier PodStatus) PodStatus {
	released := slices.ContainsFunc(s.Life.Events, func(event Event) bool { return event.Type == unit.EventReleased })
	if earlier.Life.Claim != nil && !released {
		s.Life.Claim = earlier.Life.Claim
	}
	return s
}

// MergeReports gives one report that says what several of a session do. It takes them over.
func MergeReports(reports []Report) (merged Report) {
	places := map[string]int{}
	for _, report := range reports {
		merged.Host, merged.Storage = cmp.Or(report.Host, merged.Host), cmp.Or(report.Storage, merged.Storage)
		if next, earlier := report.Network, merged.Network; next != nil && earlier != nil && earlier.Refusals != nil {
			maps.Copy(earlier.Refusals, next.Refusals)
			next.Refusals = earlier.Refusals
		}
		merged.Network = cmp.Or(report.Network, merged.Network)
		for _, status := range report.Pods {
			if i, seen := places[status.Pod]; seen {
				merged.Pods[i] = status.Following(merged.Pods[i])
			} else {
				places[status.Pod], merged.Pods = len(merged.Pods), append(merged.Pods, status)
			}
		}
	}
	return merged
}
