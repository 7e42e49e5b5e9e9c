// Package dns answers a node's pods: the workloads that each connects to, and the outside's names for those that may go there.
package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// Version is that of State's form.
const Version = 1

// State is what a server answers from, or a change to it. An entry replaces the one of the same key, and null removes it.
type State struct {
	Version int `json:"version"`
	// Snapshot means that whatever this value lacks is gone.
	Snapshot bool `json:"snapshot,omitzero"`
	// Listen is the node's gateway address, with port 53.
	Listen netip.AddrPort `json:"listen"`
	// Upstreams answer the outside's names. Default: the machine's own resolvers, from /etc/resolv.conf.
	Upstreams []netip.AddrPort    `json:"upstreams,omitempty"`
	Pods      map[netip.Addr]*Pod `json:"pods,omitempty"`
	// Workloads go by id.
	Workloads map[string]*Workload `json:"workloads,omitempty"`
}

// Pod is a client.
type Pod struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	// Connects gives the id of each WORKLOAD.NAMESPACE that it may look up. An alias counts as a workload of the pod's namespace.
	Connects map[string]string `json:"connects,omitempty"`
	// Itself, if set, is the id of a workload whose short names give the pod its own address.
	Itself string `json:"itself,omitzero"`
	// Outside has other names forwarded.
	Outside bool `json:"outside,omitzero"`
	// Hosts are forwarded in any case, and their addresses opened.
	Hosts []link.EgressHost `json:"hosts,omitempty"`
}

// Workload is a stable address, and each unit's by key.
type Workload struct {
	Address netip.Addr            `json:"address"`
	Units   map[string]netip.Addr `json:"units,omitempty"`
	// Awaited holds the keys of the units that a look-up wakes, and waits for.
	Awaited map[string]bool `json:"awaited,omitempty"`
}

// ResolvConf is the text of a pod's /etc/resolv.conf. The server knows who asks, so it needs no search list.
func ResolvConf(gateway netip.Addr) string {
	return "nameserver " + gateway.String() + "\noptions edns0\n"
}

type finding int

const (
	found      finding = iota
	noSuchUnit         // of a connected workload, or the outside's: go.dev beside a workload named dev
	unknown
)

// find looks up a name in lower case with no final dot. It also reports whether the outside could have the name.
func (s *State) find(from netip.Addr, name string) (_ netip.Addr, _ finding, public bool) {
	pod := s.Pods[from]
	short, full := s.qualified(from, name)
	public = !full && name != spec.Domain && strings.Contains(name, ".")
	if !full && pod.Itself != "" && pod.Connects[short] == pod.Itself {
		return from, found, false
	}
	if workload := s.Workloads[pod.Connects[short]]; workload != nil {
		return workload.Address, found, false
	}
	workloadID, key := s.unitNamed(from, short)
	workload := s.Workloads[workloadID]
	if workload == nil {
		return netip.Addr{}, unknown, public
	}
	if address, ok := workload.Units[key]; ok {
		return address, found, false
	}
	return netip.Addr{}, noSuchUnit, public
}

// qualified gives a name with its namespace and without the cluster's domain, and reports whether it had that.
func (s *State) qualified(from netip.Addr, name string) (short string, full bool) {
	short, full = strings.CutSuffix(name, "."+spec.Domain)
	if !full {
		short += "." + s.Pods[from].Namespace
	}
	return short, full
}

// unitNamed reads a qualified name as that of a unit. The id is empty unless the pod connects to such a workload.
func (s *State) unitNamed(from netip.Addr, short string) (workloadID, key string) {
	key, rest, _ := strings.Cut(short, ".")
	return s.Pods[from].Connects[rest], key
}

func (s *State) upstreams(system *systemResolvers) []netip.AddrPort {
	if len(s.Upstreams) > 0 {
		return s.Upstreams
	}
	return slices.DeleteFunc(system.list(), func(upstream netip.AddrPort) bool { return upstream == s.Listen })
}
