package nft

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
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

func (t *Table) checkOtherFirewalls() error {
	chains, err := t.conn.ListChains()
	if err != nil {
		return err
	}
	t.warnings = obstacles(chains)
	for _, c := range chains {
		if isIPTables(c) {
			if err := t.conn.exempt(c, exemptions[c.Name]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Obstacles is a table's Warnings, for a machine that may have none yet.
func Obstacles() ([]string, error) {
	chains, err := new(nftables.Conn).ListChains()
	return obstacles(chains), err
}

func obstacles(chains []*nftables.Chain) (warnings []string) {
	const advice = "have it accept traffic from and to the links " + podLinks + "* and " + meshLink
	for _, c := range chains {
		if !isIPTables(c) && dropsOurs(c) {
			warnings = append(warnings, fmt.Sprintf("the nftables chain %q of the table %q drops by default, which can cut pods off; %s",
				c.Name, c.Table.Name, advice))
		}
	}
	if legacy, _ := os.ReadFile("/proc/net/ip_tables_names"); bytes.Contains(legacy, []byte("filter")) {
		warnings = append(warnings, "iptables-legacy is in use; if it drops by default, "+advice)
	}
	return warnings
}

func dropsOurs(c *nftables.Chain) bool {
	return (c.Table.Family == nftables.TableFamilyIPv4 || c.Table.Family == nftables.TableFamilyINet) &&
		c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop &&
		c.Hooknum != nil && (*c.Hooknum == *nftables.ChainHookForward || *c.Hooknum == *nftables.ChainHookInput)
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
