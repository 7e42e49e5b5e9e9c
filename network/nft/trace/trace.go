// Package trace works out what the machine's nftables rules do to the first packet of an IPv4 flow, without sending one.
//
// A packet may be known only in part, and a rule may test what this package cannot read. Both outcomes of such a test
// are followed, so a packet counts as dropped only if it cannot pass.
package trace

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Packet is the first of a flow. Addresses and a port that are zero could be any.
type Packet struct {
	// Out is nil for a packet to the machine itself.
	In, Out             *net.Interface
	Source, Destination netip.Addr
	Protocol            uint8
	Port                uint16
	// Translated means that its destination was rewritten.
	Translated bool
}

// name names a chain or a set.
type name struct {
	family      nftables.TableFamily
	table, name string
}

func nameIn(table *nftables.Table, object string) name { return name{table.Family, table.Name, object} }

// Ruleset reads each chain and set once, when a packet first gets to it.
type Ruleset struct {
	conn   *nftables.Conn
	chains []*nftables.Chain
	rules  map[name][]*nftables.Rule
	sets   map[name][]nftables.SetElement
}

// Read lists the filter chains of the active tables, but for those of the tables that are named.
func Read(conn *nftables.Conn, skip ...string) (*Ruleset, error) {
	tables, err := conn.ListTables()
	if err != nil {
		return nil, err
	}
	chains, err := conn.ListChains()
	if err != nil {
		return nil, err
	}
	active := map[name]bool{}
	for _, table := range tables {
		flags := binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, table.Flags)) // the library leaves them in network order
		active[nameIn(table, "")] = flags&unix.NFT_TABLE_F_DORMANT == 0 && !slices.Contains(skip, table.Name) &&
			(table.Family == nftables.TableFamilyIPv4 || table.Family == nftables.TableFamilyINet)
	}
	chains = slices.DeleteFunc(chains, func(c *nftables.Chain) bool {
		return !active[nameIn(c.Table, "")] || c.Hooknum == nil || c.Type != nftables.ChainTypeFilter
	})
	return &Ruleset{conn, chains, map[name][]*nftables.Rule{}, map[name][]nftables.SetElement{}}, nil
}

// Dropping lists the input or forward chains that drop or reject a packet.
func (r *Ruleset) Dropping(packet Packet) (dropping []*nftables.Chain, _ error) {
	hook := *nftables.ChainHookForward
	if packet.Out == nil {
		hook = *nftables.ChainHookInput
	}
	for _, c := range r.chains {
		if *c.Hooknum != hook {
			continue
		}
		w := walk{r, c.Table, packet, map[string]outcome{}}
		result, err := w.chain(c.Name)
		if err != nil {
			return nil, fmt.Errorf("reading the chain %q of the table %q: %w", c.Name, c.Table.Name, err)
		}
		if result == dropped || result == mayReturn && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
			dropping = append(dropping, c)
		}
	}
	return dropping, nil
}

// outcome is the best that can become of a packet in a chain.
type outcome int

const (
	dropped outcome = iota
	mayReturn
	mayAccept
)

// walk takes one packet through one table.
type walk struct {
	*Ruleset
	table    *nftables.Table
	packet   Packet
	outcomes map[string]outcome
}

func (w walk) chain(chain string) (outcome, error) {
	if result, seen := w.outcomes[chain]; seen {
		return result, nil
	}
	w.outcomes[chain] = mayAccept // rules that change while they are read can seem to loop
	key := nameIn(w.table, chain)
	if _, read := w.rules[key]; !read {
		rules, err := w.conn.GetRules(w.table, &nftables.Chain{Name: chain, Table: w.table})
		if err != nil {
			return 0, err
		}
		w.rules[key] = rules
	}
	result, err := w.follow(w.rules[key])
	w.outcomes[chain] = result
	return result, err
}

func (w walk) follow(rules []*nftables.Rule) (outcome, error) {
	best := dropped
	for _, rule := range rules {
		verdict, matches, err := w.rule(rule.Exprs)
		if err != nil {
			return 0, err
		}
		if matches == no {
			continue
		}
		result := mayAccept
		switch verdict.Kind {
		case expr.VerdictContinue, expr.VerdictBreak:
			continue
		case expr.VerdictDrop:
			result = dropped
		case expr.VerdictReturn:
			result = mayReturn
		case expr.VerdictJump, expr.VerdictGoto:
			result, err = w.chain(verdict.Chain)
			if err != nil {
				return 0, err
			}
			if verdict.Kind == expr.VerdictJump && result == mayReturn {
				continue
			}
		default:
		}
		best = max(best, result)
		if matches == yes || best == mayAccept {
			return best, nil
		}
	}
	return mayReturn, nil
}
