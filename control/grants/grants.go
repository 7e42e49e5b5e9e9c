// Package grants makes and accepts cross-cluster grants. It changes a state and does nothing else.
//
// The two control services never talk. Each has a key, whose public half is its cluster's identity. An offer
// names both identities, and each cluster signs a certificate for its own end, so an offer is no secret.
package grants

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/zero/zero/control/auth"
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

func checkFree(s *state.State, namespace, name string) error {
	n, err := s.Namespace(namespace)
	switch unfit := spec.CheckName(name); {
	case err != nil:
		return err
	case unfit != nil:
		return invalid("name", unfit)
	case n.Grants[name] != nil:
		return api.Errorf(api.Conflict, "there is a grant named %s already; choose another name, or revoke that one", name)
	case len(n.Grants) >= maxGrants:
		return api.Errorf(api.Conflict, "the namespace %s has %d grants, which is the limit; revoke one first", namespace, maxGrants)
	}
	return nil
}

// Create stores the owner's end of a grant.
func Create(s *state.State, vault *auth.Vault, namespace string, in api.NewGrant, at state.Moment) (*state.Grant, error) {
	if err := checkFree(s, namespace, in.Name); err != nil {
		return nil, err
	}
	if err := checkParty(in.To); err != nil {
		return nil, invalid("to", err)
	}
	w, err := s.Workload(namespace, in.Workload)
	if err != nil {
		return nil, err
	}
	listen, err := tcpListen(w, in.Port)
	err = cmp.Or(w.CheckAlive(), err)
	if err != nil {
		return nil, err
	}
	nodes, addresses, err := gateways(s, w, in)
	if err != nil {
		return nil, err
	}
	o := offer{ID: at.NewID(), Owner: api.GrantParty{Cluster: Identity(vault), Namespace: namespace, Workload: w.Name}, Caller: in.To,
		Port: uint16(listen.Port), Gateways: addresses}
	if in.TTLSeconds > 0 {
		o.ExpiresAt = at.Now.Add(time.Duration(in.TTLSeconds) * time.Second).UTC()
	}
	return o.store(s, vault, &state.Grant{Name: in.Name, WorkloadID: w.ID, PortName: listen.Name, Nodes: nodes}, at)
}

func (o offer) store(s *state.State, vault *auth.Vault, g *state.Grant, at state.Moment) (_ *state.Grant, err error) {
	g.Owner, g.Caller, g.Port, g.Gateways, g.CreatedAt = o.Owner, o.Caller, o.Port, o.Gateways, at.Now.UTC()
	g.End, err = o.end(vault, g.Accepted())
	if err != nil {
		return nil, err
	}
	s.AddGrant(g)
	return g, nil
}

func tcpListen(w *state.Workload, port string) (spec.Listen, error) {
	var names []string
	for _, listen := range w.Current().Pod.TCPListens() {
		names = append(names, listen.Name)
		if listen.Name == port || strconv.Itoa(listen.Port) == port {
			return listen, nil
		}
	}
	return spec.Listen{}, invalid("port", fmt.Errorf("a grant carries TCP, and the TCP listens of %s are %s",
		w.Name, cmp.Or(strict.List(names, "and"), "none")))
}

func gateways(s *state.State, w *state.Workload, in api.NewGrant) (nodes, addresses []string, _ error) {
	nodes = slices.Compact(slices.Sorted(slices.Values(in.Nodes)))
	if len(nodes) == 0 {
		nodes = slices.DeleteFunc(slices.Sorted(maps.Keys(s.Nodes)), func(name string) bool {
			return !s.Nodes[name].Connected || s.Nodes[name].Draining
		})
		slices.SortStableFunc(nodes, func(a, b string) int { return cmp.Compare(w.Stock.Nodes[b], w.Stock.Nodes[a]) })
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
		addresses = append(addresses, netip.AddrPortFrom(n.PublicAddress(), link.GrantPort).String())
	}
	if len(in.Addresses) > 0 {
		addresses = in.Addresses
	}
	if err := checkGateways(addresses); err != nil {
		return nil, nil, invalid("addresses", err)
	}
	return nodes, addresses, nil
}

// Accept stores the caller's end of a grant under a name. The caller need not exist yet.
func Accept(s *state.State, vault *auth.Vault, namespace, name, text string, at state.Moment) (*state.Grant, error) {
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
	case !o.ExpiresAt.IsZero() && !at.Now.Before(o.ExpiresAt):
		return nil, api.Errorf(api.Invalid, "the grant expired at %s; ask its owner for a new one", o.ExpiresAt.Format(time.RFC3339))
	}
	if err := checkFree(s, namespace, name); err != nil {
		return nil, err
	}
	address, err := s.TakeAddress()
	if err != nil {
		return nil, err
	}
	return o.store(s, vault, &state.Grant{Name: name, Address: address}, at)
}

// Show describes a grant.
func Show(s *state.State, g *state.Grant, now time.Time) api.Grant {
	shown := api.Grant{
		Name: g.Name, Accepted: g.Accepted(), Owner: g.Owner, Caller: g.Caller, Port: int(g.Port), State: "active",
		CreatedAt: g.CreatedAt, ExpiresAt: g.End.ExpiresAt, Addresses: g.Gateways, Nodes: g.Nodes,
	}
	if !g.Accepted() {
		shown.Offer, shown.Reason = encodeOffer(g), whyBroken(s, g)
	}
	for _, name := range g.Nodes {
		if n := s.Nodes[name]; n != nil && !n.Connected {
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

func whyBroken(s *state.State, g *state.Grant) string {
	w, err := s.Workload(g.Owner.Namespace, g.Owner.Workload)
	switch {
	case err != nil || w.ID != g.WorkloadID:
		return "its workload was deleted; revoke it"
	case !slices.ContainsFunc(w.Current().Pod.TCPListens(), func(l spec.Listen) bool { return l.Name == g.PortName }):
		return "its workload no longer has the TCP port " + g.PortName + " in its listens"
	case !slices.ContainsFunc(g.Nodes, func(name string) bool { return s.Nodes[name] != nil }):
		return "its gateway nodes were forgotten; revoke it, and create another"
	}
	return ""
}
