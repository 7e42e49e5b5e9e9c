package state

import (
	"math"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/store"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// An old store cannot know which numbers were given out after it, so they all leap further than any can
// have come. Leaping at least to the cluster's age at these rates also clears what an earlier restore, of any backup, gave out.
const (
	numbersPerSecond   = 1_000
	sequencesPerSecond = 100_000
)

// HeldReason is why nothing happens while control is held.
const HeldReason = "control's store is an old one, so pods run on and nothing changes; see `zero backup confirm`"

// Restore is what is kept of the last time that the store was found to be an old one.
type Restore struct {
	// Held means that nothing is decided, and nodes are told nothing, until an operator confirms.
	Held   bool      `json:"held,omitzero"`
	Reason string    `json:"reason"`
	AsOf   time.Time `json:"as_of"`
	// Epoch is the one in which that was found. What nodes have seen before it is accounted for.
	Epoch int64 `json:"epoch"`
	// Floor lies below every new revision, version, run and generation, and SequenceFloor below every new event's sequence.
	Floor         int `json:"floor"`
	SequenceFloor int `json:"sequence_floor"`
}

// Rejoining is a node's part in a restore.
type Rejoining struct {
	// Unchecked means that the node is told nothing until its pods have been compared with the store's.
	Unchecked bool `json:"unchecked,omitzero"`
	// Readmitted means that it joined after the store's time.
	Readmitted bool `json:"readmitted,omitzero"`
	// Strays are the units, by pod, of the pods that it runs and the store does not know. Such a unit gets no other pod meanwhile.
	Strays map[string]string `json:"strays,omitempty"`

	// Pods and Volumes are what its session has reported. Pods is nil until the first report.
	Pods    map[string]link.PodStatus `json:"-"`
	Volumes []link.VolumeStatus       `json:"-"`
}

// Next gives the number that follows one of a counter.
func (s *State) Next(last int) int { return max(last, s.Cluster.Restore.Floor) + 1 }

// Hold takes the store for one whose contents are as old as a time.
func (s *State) Hold(reason string, asOf time.Time, epoch int64, now time.Time) {
	r := &s.Cluster.Restore
	r.Held, r.Reason, r.AsOf, r.Epoch = true, reason, asOf.UTC(), epoch
	seconds := max(now.Sub(asOf).Seconds(), 0)
	var age float64
	if !s.Cluster.CreatedAt.IsZero() {
		age = now.Sub(s.Cluster.CreatedAt).Seconds()
	}
	leap := func(highest int, perSecond float64) int {
		return max(highest+int(math.Ceil(seconds*perSecond)), int(math.Ceil(age*perSecond)))
	}
	r.Floor = leap(s.highestNumber(), numbersPerSecond)
	s.leapLogs(func(highest int) int { return leap(highest, sequencesPerSecond) })
	s.SetCluster(s.Cluster)
	// Done a second time, an operation would replace or delete what has been written since the first.
	for _, v := range s.volumes.busy.sorted() {
		s.FinishOperation(v, link.OperationStatus{Error: "control's store was restored while this was under way; see whether it was done"},
			now)
	}
	for w := range s.Workloads() {
		// Any instant until now may have had its run.
		if w.Kind == spec.CronJob && now.After(w.ScheduledUntil) {
			w.ScheduledUntil = now.UTC()
			s.SaveWorkload(w)
		}
	}
	for _, n := range s.Nodes {
		n.Rejoining = Rejoining{Unchecked: true}
		s.put(kindNode, n.Name, n)
	}
}

func (s *State) highestNumber() int {
	highest := s.Cluster.Restore.Floor
	note := func(c Counters) { highest = max(highest, c.Revision, c.SettingsVersion, c.Runs, c.SecretVersion) }
	for _, counters := range s.counters {
		note(counters)
	}
	for w := range s.Workloads() {
		note(w.Counters)
		for _, u := range w.Units {
			highest = max(highest, u.Generation)
		}
	}
	return highest
}

// leapLogs drops every event, so that a reader is told that some are gone, and never given a gap.
func (s *State) leapLogs(leap func(highest int) int) {
	s.closeChunks()
	floor := &s.Cluster.Restore.SequenceFloor
	for _, g := range s.Logs {
		*floor = max(*floor, g.Last)
	}
	*floor = leap(*floor)
	for _, g := range s.Logs {
		s.trim(g, func(chunk) bool { return true })
		g.Dropped, g.Last = *floor, *floor
		s.SaveLog(g)
	}
}

// SetStrays stores the pods of a node that the store does not know.
func (s *State) SetStrays(n *Node, strays map[string]string) {
	n.Rejoining.Strays, s.strayUnits = strays, nil
	s.put(kindNode, n.Name, n)
	s.roomChanged()
}

// StrayNode names a node on which the unit has a pod that the store does not know, if there is one.
func (s *State) StrayNode(u *Unit) string {
	if s.strayUnits == nil {
		s.strayUnits = map[string]string{}
		for _, n := range s.Nodes {
			for _, unit := range n.Rejoining.Strays {
				s.strayUnits[unit] = n.Name
			}
		}
	}
	if len(s.strayUnits) == 0 {
		return ""
	}
	if node := s.strayUnits[u.Path()]; s.Nodes[node] != nil {
		return node
	}
	return ""
}

// Path names the unit as its pods' statuses do.
func (u *Unit) Path() string { return link.UnitPath(u.Workload.Namespace, u.Workload.Name, u.Key) }

// NoteBlobs adds the blobs that a stored object needs to a set.
func NoteBlobs(object store.Object, blobs map[string]bool) error {
	if object.Kind != kindImage {
		return nil
	}
	var image Image
	err := json.Unmarshal(object.Value, &image)
	for _, blob := range image.Blobs {
		blobs[blob] = true
	}
	return err
}

// Leap is a gap in a workload's revisions.
type Leap struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// RevisionBefore is the workload's revision before one that it has. For the first, that is less than FirstRevision.
func (w *Workload) RevisionBefore(number int) int {
	for _, leap := range w.Leaps {
		if leap.To == number {
			return leap.From
		}
	}
	return number - 1
}
