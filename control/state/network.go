package state

import (
	"cmp"
	"net/netip"
	"strconv"

	"github.com/zero/zero/schemas/spec"
)

func portKey(port spec.Port) string { return strconv.Itoa(port.Port) + "/" + string(port.Protocol) }

// PublicOwner finds the workload whose current revision has a balanced public port. It is nil if none has.
func (v View) PublicOwner(port spec.Port) *Workload {
	return Workloads.Get(v, workloadsByPort.Get(v, portKey(port)))
}

// WorkloadAt finds the workload that has an address, as its stable one or as a live pod's. It is nil if none has.
func (v View) WorkloadAt(address netip.Addr) *Workload {
	if !v.Cluster().Subnet.Contains(address) {
		return Workloads.Get(v, workloadsByAddress.Get(v, address.String()))
	}
	for name, n := range Nodes.All(v) {
		if !n.Subnet.Contains(address) {
			continue
		}
		for _, u := range v.UnitsOn(name) {
			if u.Pod.Live() && u.Report.Address == address {
				return u.Workload
			}
		}
	}
	return nil
}

// Reached lists the ports that a connects entry of a workload in a namespace names, with their workload if it exists.
// A number narrows a listens entry of any port to that one.
func (v View) Reached(namespace string, connect spec.Connect) (target *Workload, listens []spec.Listen) {
	target = Workloads.Get(v, Key(cmp.Or(connect.Namespace, namespace), connect.Workload))
	return target, target.Reached(connect)
}

// Reached lists the ports that a connects entry names of a workload, which may be nil.
func (w *Workload) Reached(connect spec.Connect) (listens []spec.Listen) {
	if w == nil {
		return nil
	}
	for _, listen := range w.Current().Pod.ServiceListens() {
		if listen.Port == spec.AnyPort && connect.Port.Number != 0 {
			listen.Port = spec.ListenPort(connect.Port.Number)
		}
		if connect.Port == (spec.PortRef{}) || listen.Name == connect.Port.Name || int(listen.Port) == connect.Port.Number {
			listens = append(listens, listen)
		}
	}
	return listens
}
