package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// checkPublic refuses a public port that another workload has, or that nodes keep or may lease. A workload may keep one that it has.
func checkPublic(s state.View, set *Set, planned *spec.Spec, stored *state.Workload, caller api.Identity) (faults []strict.Fault) {
	for i, listen := range planned.Pod.Listens {
		if listen.Public == nil || listen.Public.Port == 0 {
			continue
		}
		field, port := strict.Index("pod.listens", i)+".public.port", listen.Public.Port
		switch owner := s.PublicOwner(spec.Port{Port: port, Protocol: listen.Protocol}); {
		case owner == nil && slices.Contains(link.ReservedPorts(), link.Port{Protocol: listen.Protocol, Number: uint16(port)}):
			faults = append(faults, strict.Fault{Field: field, Rule: "reserved",
				Message: fmt.Sprintf("every node keeps the port %d/%s for itself; choose another", port, listen.Protocol)})
		case owner == nil:
			if leased := leaseRange(s, port); leased.Contains(port) {
				faults = append(faults, strict.Fault{Field: field, Rule: "reserved",
					Message: fmt.Sprintf("the ports %d to %d are leased to units with per_unit; choose one outside them",
						leased.First, leased.Last)})
			}
		case set.replaces(owner.Key): // it gives the port up, or else the set was refused for having it twice
		case stored == nil || owner.ID != stored.ID:
			faults = append(faults, strict.Fault{Field: field, Rule: "unique",
				Message: fmt.Sprintf("%s has the public port %d/%s; choose another", ownerOfPort(owner, caller), port, listen.Protocol)})
		}
	}
	return append(faults, checkHosts(s, set, planned, caller)...)
}

// checkAnyPort refuses to bring in a listens entry of any port while a caller's node might not be able to reach it.
func checkAnyPort(s state.View, planned *spec.Spec, stored *state.Workload) []strict.Fault {
	i := planned.Pod.AnyListen()
	if i < 0 || stored != nil && stored.Current().Pod.AnyListen() >= 0 {
		return nil
	}
	old := s.NodeOlderThan(link.ProtocolAnyPort)
	if old == nil {
		return nil
	}
	return []strict.Fault{{Field: strict.Index("pod.listens", i) + ".port", Rule: "version",
		Message: fmt.Sprintf(`the agent of the node %s is too old for "any"; run `+"`zero upgrade`"+` there, or list the ports`, old.Name)}}
}

// checkScaling refuses to bring in autoscale or wake_on_connect while a node would neither report demand nor hold a caller.
func checkScaling(s state.View, planned *spec.Spec, stored *state.Workload) (faults []strict.Fault) {
	var before spec.Settings
	if stored != nil {
		before = stored.Settings
	}
	check := func(field string, isNew bool) {
		if !isNew {
			return
		}
		if old := s.NodeOlderThan(link.ProtocolDemand); old != nil {
			faults = append(faults, strict.Fault{Field: field, Rule: "version",
				Message: fmt.Sprintf("the agent of the node %s is too old for this; run `zero upgrade` there", old.Name)})
		}
	}
	check("settings.autoscale", planned.Settings.Autoscale != nil && before.Autoscale == nil)
	check("settings.wake_on_connect", planned.Settings.WakeOnConnect && !before.WakeOnConnect)
	return faults
}

// leaseRange is a node's range that holds a port, if any does.
func leaseRange(s state.View, port int) api.PortRange {
	ports := api.DefaultPortRange
	for _, n := range state.Nodes.All(s) {
		ports = n.PortRange()
		if ports.Contains(port) {
			break
		}
	}
	return ports
}

// idleConnects warns of the entries that open nothing as things are. They are no faults, since workloads may be applied in any order.
func idleConnects(s state.View, set *Set, planned *spec.Spec, reader api.Identity) (warnings []string) {
	caller := spec.Caller{Namespace: planned.Namespace, Workload: planned.Name}
	for i, connect := range planned.Pod.Connects {
		if g := state.Grants.Get(s, state.Key(planned.Namespace, connect.Grant)); connect.Grant != "" &&
			(g == nil || !g.Accepted() || g.Caller.Workload != planned.Name) {
			warnings = append(warnings, fmt.Sprintf("%s opens nothing until a grant to %s is accepted as %s",
				strict.Index("pod.connects", i), planned.Name, connect.Grant))
		}
		named := spec.Caller{Namespace: cmp.Or(connect.Namespace, planned.Namespace), Workload: connect.Workload}
		if connect.Workload == "" || named == caller {
			continue
		}
		var until string
		target := set.workload(s, state.Key(named.Namespace, named.Workload))
		listens := target.Reached(connect)
		switch {
		case slices.ContainsFunc(listens, func(listen spec.Listen) bool { return target.Admits(listen, caller) }):
			continue
		case named.Namespace != planned.Namespace && !reader.Has(api.Viewer, named.Namespace): // alike whether or not it exists
			until = fmt.Sprintf(`a workload %s of the namespace %s has the port, with {"namespace": %q, "workload": %q} in its from`,
				named.Workload, named.Namespace, caller.Namespace, caller.Workload)
		case target == nil:
			until = fmt.Sprintf("there is a workload %s in the namespace %s", named.Workload, named.Namespace)
		case len(listens) == 0 && slices.ContainsFunc(target.Current().Pod.Listens, func(listen spec.Listen) bool {
			return listen.Port == spec.LeasedPort && (listen.Name == connect.Port.Name || connect.Port == spec.PortRef{})
		}):
			until = fmt.Sprintf(`the port of %s has a number in place of "leased", which only clients outside reach`, target.Name)
		case len(listens) == 0 && connect.Port == spec.PortRef{}:
			until = target.Name + " has listens"
		case len(listens) == 0:
			until = fmt.Sprintf("%s has the port %s in its listens",
				target.Name, cmp.Or(connect.Port.Name, fmt.Sprint(connect.Port.Number)))
		default:
			until = fmt.Sprintf(`the port %s of %s has {"namespace": %q, "workload": %q} in its from`,
				listens[0].Name, target.Name, caller.Namespace, caller.Workload)
		}
		warnings = append(warnings, strict.Index("pod.connects", i)+" opens nothing until "+until)
	}
	return warnings
}
