package nft

import (
	"bytes"
	"errors"
	"math"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"

	"github.com/zero/zero/network/hold"
)

// A packet must pass every table, so an accept in ours does not undo a drop in Docker's or ufw's.
// Those get rules that leave our links to us, in a form that iptables can list, save and restore.
var (
	exemptions = map[string][]clause{"FORWARD": {fromPod, toPod, fromMesh, toMesh}, "INPUT": {fromPod}}
	ourComment = userdata.AppendString(nil, userdata.TypeComment, "zero")
)

func isIPTables(c *nftables.Chain) bool {
	return c.Table.Family == nftables.TableFamilyIPv4 && c.Table.Name == "filter" && exemptions[c.Name] != nil
}

// exemptFromIPTables adds those rules wherever they are missing.
func (c *connection) exemptFromIPTables(gateway netip.Addr) error {
	chains, err := c.ListChains()
	if err != nil {
		return err
	}
	for _, chain := range chains {
		if !isIPTables(chain) {
			continue
		}
		matches := slices.Clone(exemptions[chain.Name])
		if chain.Name == "INPUT" {
			matches = append(matches, toHolder(gateway))
		}
		if err := c.exempt(chain, matches); err != nil {
			return err
		}
	}
	return nil
}

// toHolder matches where a public port leads while its service sleeps. Nothing else from outside gets to that address.
func toHolder(gateway netip.Addr) clause {
	ports := &xt.Tcp{SrcPorts: [2]uint16{0, math.MaxUint16}, DstPorts: [2]uint16{hold.Port, hold.Port}}
	return slices.Concat(destination.is(gateway.AsSlice()...), tcp, clause{&expr.Match{Name: "tcp", Info: ports}})
}

// exempt leaves a chain with one rule of ours for each match. Rules that others later put above them stay there.
func (c *connection) exempt(chain *nftables.Chain, matches []clause) error {
	rules, err := c.GetRules(chain.Table, chain)
	if err != nil {
		return err
	}
	rules = slices.DeleteFunc(rules, func(rule *nftables.Rule) bool { return !isOurs(rule) })
	if len(rules) == len(matches) {
		return nil
	}
	for _, rule := range rules {
		err = errors.Join(err, c.DelRule(&nftables.Rule{Table: chain.Table, Chain: chain, Handle: rule.Handle}))
	}
	for _, match := range matches {
		c.InsertRule(&nftables.Rule{Table: chain.Table, Chain: chain, UserData: ourComment,
			Exprs: slices.Concat(match, clause{&expr.Counter{}}, accept)})
	}
	return errors.Join(err, c.commit())
}

// isOurs also knows a rule that iptables has saved and restored, which moves its comment into a match.
func isOurs(rule *nftables.Rule) bool {
	return bytes.Equal(rule.UserData, ourComment) || slices.ContainsFunc(rule.Exprs, func(e expr.Any) bool {
		match, ok := e.(*expr.Match)
		if !ok {
			return false
		}
		comment, ok := match.Info.(*xt.Comment)
		return ok && *comment == "zero"
	})
}
