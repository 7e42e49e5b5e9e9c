package nodes

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/link"
)

// PodTokenLife is how long a pod's token lasts, unless the operator says otherwise.
const PodTokenLife = 15 * time.Minute

// stopEnded marks a pod that is assigned for its logs alone, so that even a node that has forgotten it never runs it again.
const stopEnded = "ended"

// describe puts a node's news into an update. Sent holds, by pod, the revision that the session has carried.
func (h *Hub) describe(update *link.Update, s *state.State, node *state.Node, news engine.News, sent map[string]int) error {
	if news.Node {
		update.Node = &link.Node{ClusterID: s.Cluster.ID, Name: node.Name, Labels: node.Labels, Subnet: node.Subnet}
		update.Node.Ranges = link.Ranges{Pods: s.Cluster.Subnet, Services: s.Cluster.ServiceSubnet}
		update.Node.Controls = s.Cluster.Controls
	}
	update.Network = news.Network
	h.addGrantKeys(update.Network)
	if news.Snapshot || news.Operations {
		update.Operations = s.Orders(node.Name)
	}
	var units []*state.Unit
	update.Snapshot = news.Snapshot
	if news.Snapshot {
		units, update.Strays = slices.Collect(maps.Values(node.Units)), slices.Collect(maps.Keys(node.Rejoining.Strays))
	} else {
		for pod := range news.Pods {
			if u := node.Units[pod]; u != nil {
				units = append(units, u)
			} else {
				update.Withdrawn = append(update.Withdrawn, pod)
				delete(sent, pod)
			}
		}
	}
	units = slices.DeleteFunc(units, func(u *state.Unit) bool {
		start, _ := news.Held(u.Pod.ID)
		return start
	})
	slices.SortFunc(units, func(a, b *state.Unit) int {
		return cmp.Or(cmp.Compare(a.WorkloadID, b.WorkloadID), cmp.Compare(a.Order, b.Order))
	})
	live := map[*state.Content]bool{}
	for _, u := range units {
		live[u.Content()] = live[u.Content()] || u.Pod.Live()
	}
	for _, u := range units {
		namespace := s.Namespaces[u.Workload.Namespace]
		a := h.assignment(namespace, u)
		if _, stop := news.Held(a.Pod); stop && u.Pod.Live() {
			a.Stop = ""
		}
		update.Pods = append(update.Pods, a)
		if sent[u.Pod.ID] == u.Pod.Revision {
			continue
		}
		sent[u.Pod.ID] = u.Pod.Revision
		if withSecrets, unsent := live[u.Content()]; unsent {
			delete(live, u.Content())
			revision, err := h.revision(namespace, u, withSecrets)
			if err != nil {
				return err
			}
			update.Revisions = append(update.Revisions, revision)
		}
	}
	return nil
}

func (h *Hub) assignment(namespace *state.Namespace, u *state.Unit) link.Assignment {
	w := u.Workload
	a := link.Assignment{
		Pod: u.Pod.ID, NamespaceID: namespace.ID, Namespace: namespace.Name, WorkloadID: w.ID, Workload: w.Name, Stateful: w.Stateful,
		UnitID: u.ID, UnitKey: u.Key, Revision: u.Pod.Revision, Stop: u.Pod.Stop, Labels: u.Labels, UserData: u.UserData,
		Leases:  u.Pod.Leases,
		Orders:  link.Orders{DrainSeconds: u.DrainSeconds(), IdleSeconds: u.Pod.IdleSeconds, Wakes: u.Pod.Wakes, Noted: u.Pod.Noted},
		Volumes: namespace.PodVolumes(u),
	}
	if u.Allocation != nil {
		a.Orders.Claim = new(u.Allocation.Claim)
	}
	if u.Pod.Live() && u.Content().Pod.Principal != nil {
		a.Orders.Principal = &link.Principal{Key: h.vault.PodKey(u.Pod.ID),
			LifeSeconds: int(cmp.Or(h.PodTokenLife, PodTokenLife).Seconds())}
	}
	if !u.Pod.Live() {
		a.Stop, a.Orders.DrainSeconds = cmp.Or(a.Stop, stopEnded), 0
	}
	return a
}

func (h *Hub) revision(namespace *state.Namespace, u *state.Unit, withSecrets bool) (link.Revision, error) {
	revision := link.Revision{WorkloadID: u.WorkloadID, Revision: u.Pod.Revision, Pod: *u.Content().Pod}
	for _, pin := range u.Content().Pins {
		if secret := namespace.Secret(pin.Secret, pin.Version); secret != nil && withSecrets {
			value, err := h.vault.Open(secret.Identity(), secret.Sealed)
			if err != nil {
				return revision, err
			}
			revision.Secrets = append(revision.Secrets, link.Secret{Name: pin.Secret, Version: pin.Version, Value: value})
		}
	}
	return revision, nil
}
