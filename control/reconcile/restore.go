package reconcile

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zero/zero/control/allocate"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/unit"
)

// rejoin takes a report in for a restore, and reports whether it is to count in the ordinary way too.
func rejoin(s *state.State, n *state.Node, report link.Report, now time.Time) (counts bool) {
	r := &n.Rejoining
	if !r.Unchecked {
		followStrays(s, n, report)
		return true
	}
	if r.Pods == nil {
		r.Pods = map[string]link.PodStatus{}
	}
	for _, status := range report.Pods {
		if claim := r.Pods[status.Pod].Life.Claim; claim != nil && !slices.ContainsFunc(status.Life.Events, isRelease) {
			status.Life.Claim = claim // only a first report has it
		}
		r.Pods[status.Pod] = status
	}
	if report.Storage != nil {
		r.Volumes = report.Storage.Volumes
	}
	if s.Cluster.Restore.Held {
		return false
	}
	// A pod's id is never reused, so one that has come and gone since the store's time must not start again.
	for _, u := range gone(n) {
		observe(s, u, link.PodStatus{
			Pod: u.Pod.ID, Phase: link.Stopped, Revision: u.Pod.Revision, ExitCode: new(api.ExitUnknown),
			Reason: "it ended after the time of the store that was restored",
		}, now)
	}
	for pod, u := range n.Units {
		if u.Pod.Live() {
			life := r.Pods[pod].Life
			u.Pod.Wakes = max(u.Pod.Wakes, life.Wakes)
			allocate.Restore(s, u, life, now)
		}
	}
	noteStrays(s, n)
	r.Unchecked, r.Pods, r.Volumes = false, nil, nil
	s.SaveNode(n)
	return true
}

func isRelease(event link.Event) bool { return event.Type == unit.EventReleased }

// gone lists the units whose pods the store takes for live and the node does not have.
func gone(n *state.Node) (units []*state.Unit) {
	for pod, u := range n.Units {
		if _, has := n.Rejoining.Pods[pod]; !has && u.Pod.Live() {
			units = append(units, u)
		}
	}
	return units
}

func noteStrays(s *state.State, n *state.Node) {
	strays := map[string]string{}
	for pod, status := range n.Rejoining.Pods {
		if n.Units[pod] == nil && !status.Phase.Ended() {
			strays[pod] = status.Unit
		}
	}
	s.SetStrays(n, strays)
}

// followStrays drops those that have ended, or that a session's first report lacks.
func followStrays(s *state.State, n *state.Node, report link.Report) {
	if len(n.Rejoining.Strays) == 0 {
		return
	}
	left := map[string]string{}
	if n.Connected {
		left = maps.Clone(n.Rejoining.Strays)
	}
	for _, status := range report.Pods {
		delete(left, status.Pod)
		if !status.Phase.Ended() && n.Rejoining.Strays[status.Pod] != "" {
			left[status.Pod] = status.Unit
		}
	}
	if len(left) < len(n.Rejoining.Strays) {
		s.SetStrays(n, left)
	}
}

// Review compares what the nodes hold with a store that is held.
func Review(s *state.State) api.RestoreReview {
	restore := s.Cluster.Restore
	if !restore.Held {
		return api.RestoreReview{}
	}
	review := api.RestoreReview{Held: true, Reason: restore.Reason, AsOf: restore.AsOf}
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		n := s.Nodes[name]
		if n.Rejoining.Readmitted {
			review.Readmitted = append(review.Readmitted, name)
		}
		if n.Rejoining.Pods == nil {
			review.Silent = append(review.Silent, name)
			continue
		}
		for pod, status := range n.Rejoining.Pods {
			if u := n.Units[pod]; !status.Phase.Ended() && (u == nil || !u.Pod.Wanted()) {
				protected := status.Life.Busy || status.Life.Claim != nil
				review.Stops = append(review.Stops,
					api.RestoredPod{Unit: status.Unit, Node: name, Pod: pod, Revision: status.Revision, Protected: protected})
			}
		}
		known := map[string]bool{}
		for _, v := range s.VolumesOn(name) {
			known[v.ID] = true
		}
		for _, v := range n.Rejoining.Volumes {
			if !known[v.ID] {
				review.Volumes = append(review.Volumes, v.Namespace+"/"+v.Name)
			}
		}
		for _, u := range gone(n) {
			review.Gone = append(review.Gone, api.RestoredPod{Unit: u.Path(), Node: name, Pod: u.Pod.ID, Revision: u.Pod.Revision})
		}
	}
	for _, pods := range [][]api.RestoredPod{review.Stops, review.Gone} {
		slices.SortFunc(pods, func(a, b api.RestoredPod) int { return cmp.Or(cmp.Compare(a.Unit, b.Unit), cmp.Compare(a.Pod, b.Pod)) })
	}
	digest := sha256.New()
	fmt.Fprintln(digest, restore.Epoch, review.Silent, review.Readmitted)
	for _, pod := range review.Stops {
		fmt.Fprintln(digest, pod.Pod)
	}
	review.Digest = hex.EncodeToString(digest.Sum(nil)[:8])
	return review
}

// Confirm ends a hold, if the operator has seen what that stops.
func Confirm(s *state.State, digest string) (api.RestoreReview, error) {
	review := Review(s)
	switch {
	case !review.Held:
		return review, api.Errorf(api.Conflict, "no restore waits to be confirmed")
	case review.Digest != digest:
		return review, api.Errorf(api.Conflict,
			"what confirming would stop has changed since it was shown; run `zero backup confirm` again")
	}
	for _, n := range s.Nodes {
		noteStrays(s, n)
	}
	s.Cluster.Restore.Held, review.Held = false, false
	s.SetCluster(s.Cluster)
	return review, nil
}

// awaitStray keeps a unit from having two live pods.
func (p *pass) awaitStray(u *state.Unit) *state.Refusal {
	if node := p.s.StrayNode(u); node != "" {
		return &state.Refusal{Passing: true, Reason: "waiting for its pod from before the restore to stop on the node " + node}
	}
	return nil
}
