// Package grants makes and accepts cross-cluster grants. It changes a state and does nothing else.
//
// The two control services never talk. Each has a key, whose public half is its cluster's identity. An offer
// names both identities, and each cluster signs a certificate for its own end, so an offer is no secret.
package grants

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/ipam"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

const (
	// maxGrants bounds a namespace's.
	maxGrants       = 1000
	defaultGateways = 3
)

func invalid(field string, cause error) error {
	return api.InvalidDocument([]strict.Fault{{Field: field, Rule: "grant", Message: cause.Error()}})
}

func checkFree(s state.View, namespace, name string) error {
	_, err := s.Namespace(namespace)
	switch unfit := spec.CheckName(name); {
	case err != nil:
		return err
	case unfit != nil:
		return invalid("name", unfit)
	case state.Grants.Get(s, state.Key(namespace, name)) != nil:
		return api.Errorf(api.Conflict, "there is a grant named %s already; choose another name, or revoke that one", name)
	case state.Grants.Count(s, state.Key(namespace, "")) >= maxGrants:
		return api.Errorf(api.Conflict, "the namespace %s has %d grants, which is the limit; revoke one first", namespace, maxGrants)
	}
	return nil
}

// Create stores the owner's end of a grant.
func Create(tx *state.Tx, vault *auth.Vault, namespace string, in api.NewGrant) (*record.Grant, error) {
	if err := checkFree(tx.View, namespace, in.Name); err != nil {
		return nil, err
	}
	if err := checkParty(in.To); err != nil {
		return nil, invalid("to", err)
	}
	w, err := tx.Workload(namespace, in.Workload)
	if err != nil {
		return nil, err
	}
	if err := w.CheckAlive(); err != nil {
		return nil, err
	}
	listen, err := tcpListen(w, in.Port)
	if err != nil {
		return nil, err
	}
	nodes, endpoints, err := gateways(tx.View, w, in)
	if err != nil {
		return nil, err
	}
	o := offer{ID: tx.NewID(), Owner: api.GrantParty{Cluster: Identity(vault), Namespace: namespace, Workload: w.Name}, Caller: in.To,
		Port: uint16(listen.Port), Gateways: endpoints}
	if in.TTLSeconds > 0 {
		o.ExpiresAt = tx.Now.Add(time.Duration(in.TTLSeconds) * time.Second).UTC()
	}
	return o.store(tx, vault, &record.Grant{Name: in.Name, WorkloadID: w.ID, PortName: listen.Name, Nodes: nodes})
}

func (o offer) store(tx *state.Tx, vault *auth.Vault, g *record.Grant) (_ *record.Grant, err error) {
	g.Owner, g.Caller, g.Port, g.Gateways, g.CreatedAt = o.Owner, o.Caller, o.Port, o.Gateways, tx.Now.UTC()
	g.End, err = o.end(vault, g.Accepted())
	if err != nil {
		return nil, err
	}
	tx.AddGrant(g)
	return g, nil
}

func tcpListen(w *state.Workload, port string) (spec.Listen, error) {
	var names []string
	for _, listen := range w.Current().Pod.TCPListens() {
		names = append(names, listen.Name)
		if listen.Name == port || listen.Port.String() == port {
			return listen, nil
		}
	}
	return spec.Listen{}, invalid("port", fmt.Errorf("a grant carries one TCP port, and the numbered TCP listens of %s are %s",
		w.Name, cmp.Or(strict.List(names, "and"), "none")))
}

func gateways(s state.View, w *state.Workload, in api.NewGrant) (nodes, endpoints []string, _ error) {
	nodes = slices.Compact(slices.Sorted(slices.Values(in.Nodes)))
	if len(nodes) == 0 {
		for name, n := range state.Nodes.All(s) {
			if n.Connected() && !n.Draining {
				nodes = append(nodes, name)
			}
		}
		pods := map[string]int{}
		for _, u := range s.UnitsOf(w) {
			if u.Pod.Live() {
				pods[u.Pod.Node]++
			}
		}
		slices.SortStableFunc(nodes, func(a, b string) int { return cmp.Compare(pods[b], pods[a]) })
		nodes = slices.Clone(nodes[:min(len(nodes), defaultGateways)])
	}
	if len(nodes) == 0 {
		return nil, nil, api.Errorf(api.Conflict, "no node is connected that could be the grant's gateway; see `zero node list`")
	}
	for _, name := range nodes {
		n, err := s.Node(name)
		if err != nil {
			return nil, nil, err
		}
		endpoints = append(endpoints, netip.AddrPortFrom(n.PublicAddress(), link.GrantPort).String())
	}
	if len(in.Addresses) > 0 {
		endpoints = in.Addresses
	}
	if err := checkGateways(endpoints); err != nil {
		return nil, nil, invalid("addresses", err)
	}
	return nodes, endpoints, nil
}

// Accept stores the caller's end of a grant under a name. The caller need not exist yet.
func Accept(tx *state.Tx, vault *auth.Vault, namespace, name, text string) (*record.Grant, error) {
	o, err := parseOffer(text)
	switch {
	case err != nil:
		return nil, err
	case o.Caller.Cluster != Identity(vault):
		return nil, api.Errorf(api.Invalid,
			"the offer is for another cluster; give its owner what `zero grant identity` prints here, and ask for a new one")
	case o.Caller.Namespace != namespace:
		return nil, api.Errorf(api.Invalid, "the offer is for the workload %s of the namespace %s; accept it there, with -n %[2]s",
			o.Caller.Workload, o.Caller.Namespace)
	case !o.ExpiresAt.IsZero() && !tx.Now.Before(o.ExpiresAt):
		return nil, api.Errorf(api.Invalid, "the grant expired at %s; ask its owner for a new one", o.ExpiresAt.Format(time.RFC3339))
	}
	if err := checkFree(tx.View, namespace, name); err != nil {
		return nil, err
	}
	address, err := ipam.TakeAddress(tx)
	if err != nil {
		return nil, err
	}
	return o.store(tx, vault, &record.Grant{Name: name, Address: address})
}

// Revoke removes this cluster's end of a grant.
func Revoke(tx *state.Tx, namespace, name string) (*record.Grant, error) {
	if _, err := tx.Namespace(namespace); err != nil {
		return nil, err
	}
	g := state.Grants.Get(tx, state.Key(namespace, name))
	if g == nil {
		return nil, api.Errorf(api.NotFound, "there is no grant %.80q in the namespace %s; run `zero grant list` to see the grants",
			name, namespace)
	}
	tx.RemoveGrant(g)
	return g, nil
}

// Show describes a grant.
func Show(s state.View, g *record.Grant, now time.Time) api.Grant {
	shown := api.Grant{
		Name: g.Name, Accepted: g.Accepted(), Owner: g.Owner, Caller: g.Caller, Port: int(g.Port), State: "active",
		CreatedAt: g.CreatedAt, ExpiresAt: g.End.ExpiresAt, Addresses: g.Gateways, Nodes: g.Nodes,
	}
	if !g.Accepted() {
		shown.Offer, shown.Reason = encodeOffer(g), whyBroken(s, g)
	}
	for _, name := range g.Nodes {
		if n := state.Nodes.Get(s, name); n != nil && !n.Connected() {
			shown.Away = append(shown.Away, name)
		}
	}
	if !shown.ExpiresAt.IsZero() && !now.Before(shown.ExpiresAt) {
		shown.State, shown.Reason = "expired", ""
	} else if shown.Reason != "" {
		shown.State = "broken"
	}
	return shown
}

func whyBroken(s state.View, g *record.Grant) string {
	w, err := s.Workload(g.Owner.Namespace, g.Owner.Workload)
	switch {
	case err != nil || w.ID != g.WorkloadID:
		return "its workload was deleted; revoke it"
	case !slices.ContainsFunc(w.Current().Pod.TCPListens(), func(l spec.Listen) bool { return l.Name == g.PortName }):
		return "its workload no longer has the TCP port " + g.PortName + " in its listens"
	case !slices.ContainsFunc(g.Nodes, func(name string) bool { return state.Nodes.Get(s, name) != nil }):
		return "its gateway nodes were forgotten; revoke it, and create another"
	}
	return ""
}
