package agones

import (
	"maps"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/contract/sdk"
	"github.com/zero/zero/schemas/unit"
)

// The labels and annotations that the bridge adds.
const (
	fleetLabel              = "agones.dev/fleet"
	lastAllocatedAnnotation = "agones.dev/last-allocated"
	drainingAnnotation      = "zaroz/draining"
	deadlineAnnotation      = "zaroz/deadline"
)

// describe gives the unit as Agones would show it.
func (b *bridge) describe(state sdk.State) *gameServer {
	identity := &state.Unit
	g := &gameServer{
		ObjectMeta: objectMeta{
			Name: identity.Workload + "-" + identity.Key, Namespace: identity.Namespace, UID: identity.ID,
			ResourceVersion: strconv.FormatInt(state.Version, 10), Generation: 1, CreationTimestamp: b.created.Unix(),
			Annotations: annotations(state), Labels: map[string]string{fleetLabel: identity.Workload},
		},
		Status: status{State: stateName(state), Counters: map[string]counterStatus{}, Lists: map[string]listStatus{}},
	}
	maps.Copy(g.ObjectMeta.Labels, identity.Labels)
	if isStopping(state) {
		g.ObjectMeta.DeletionTimestamp = state.State.Deadline.Unix()
	}
	g.Spec.Health.Disabled = state.Health == nil
	if check := state.Health; check != nil {
		g.Spec.Health = health{
			PeriodSeconds: check.PeriodSeconds, FailureThreshold: check.FailureThreshold, InitialDelaySeconds: check.StartSeconds,
		}
	}
	g.Status.addPorts(identity.Ports)
	if state.Counters != nil {
		for name, c := range state.Counters.Counters {
			g.Status.Counters[name] = counterStatus{Count: int64(c.Count), Capacity: int64(c.Capacity)}
		}
		for name, l := range state.Counters.Lists {
			g.Status.Lists[name] = listStatus{Capacity: int64(l.Capacity), Values: l.Values}
		}
	}
	return g
}

// addPorts also gives the server its address: the node's if any port is public, and else the pod's own.
func (s *status) addPorts(ports []unit.Port) {
	var public, private string
	for _, p := range ports {
		s.Ports = append(s.Ports, port{Name: p.Name, Port: p.Port})
		if p.Public {
			public = p.Host
		} else {
			private = p.Host
		}
	}
	for _, known := range []address{{"ExternalIP", public}, {"PodIP", private}} {
		if known.Address != "" {
			s.Addresses = append(s.Addresses, known)
			s.Address = s.Addresses[0].Address
		}
	}
}

func stateName(state sdk.State) string {
	switch reason := state.State.Reason; {
	case isStopping(state) && (reason == unit.ReasonUnhealthy || reason == unit.ReasonCrash):
		return "Unhealthy"
	case isStopping(state):
		return "Shutdown"
	case state.Allocation != nil || state.Allocating:
		return "Allocated"
	case state.Busy:
		return "Reserved"
	case state.Ready:
		return "Ready"
	}
	return "Scheduled"
}

// isStopping reports whether a drain has nothing left to wait for. Until then, as in Agones' rollouts, the server keeps its state.
func isStopping(state sdk.State) bool {
	protected := state.Allocation != nil || state.Allocating || state.Busy
	return state.State.Draining && (!protected || !time.Now().Before(state.State.Deadline))
}

// annotations lays the user data of the unit, and then that of each caller, over the pod's own.
func annotations(state sdk.State) map[string]string {
	all := map[string]string{}
	maps.Copy(all, state.Unit.Annotations)
	addMembers(all, state.UserData)
	if state.Allocation != nil {
		all[lastAllocatedAnnotation] = state.Allocation.AllocatedAt.Format(time.RFC3339Nano)
	}
	if state.Counters != nil {
		for _, caller := range state.Counters.Callers {
			addMembers(all, caller.UserData)
			all[lastAllocatedAnnotation] = caller.At.Format(time.RFC3339Nano)
		}
	}
	if drain := state.State; drain.Draining {
		all[drainingAnnotation], all[deadlineAnnotation] = drain.Reason, drain.Deadline.Format(time.RFC3339)
	}
	return all
}

// addMembers adds those of an object: a string as its text, and any other value as JSON.
func addMembers(to map[string]string, userData jsontext.Value) {
	var members map[string]jsontext.Value
	if json.Unmarshal(userData, &members) != nil {
		return
	}
	for name, value := range members {
		text := string(value)
		if value.Kind() == '"' {
			_ = json.Unmarshal(value, &text) // it was read as a string just now
		}
		to[name] = text
	}
}
