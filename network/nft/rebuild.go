package nft

import (
	"errors"
	"maps"
	"slices"

	"github.com/google/nftables"
)

// rebuild replaces whatever the kernel has under the table's name.
func (t *Table) rebuild() error {
	return t.write(func() {
		t.conn.AddTable(t.table) // so that deleting it cannot fail
		t.conn.DelTable(t.table)
		t.conn.AddTable(t.table)
	})
}

var errNotRefillable = errors.New("the table is missing, or has a chain that drops by default")

// refill takes over an earlier agent's table, and keeps its chains and sets. A deleted chain would run on for a moment after
// the commit, with its maps already empty, and refuse new connections. It fails if a set or a hook has been defined otherwise.
func (t *Table) refill() error {
	chains, err := t.conn.ListChainsOfTableFamily(t.table.Family)
	if err != nil {
		return err
	}
	chains = slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Table.Name != t.table.Name })
	drops := func(c *nftables.Chain) bool { return c.Policy != nil && *c.Policy != nftables.ChainPolicyAccept }
	if len(chains) == 0 || slices.ContainsFunc(chains, drops) {
		return errNotRefillable
	}
	return t.write(func() {
		t.conn.AddTable(t.table)
		t.conn.FlushTable(t.table)
	})
}

// write commits all rules and elements, after what makeRoom has queued.
func (t *Table) write(makeRoom func()) error {
	ownTrafficOnly, err := forwardingWasOff(t.config.RunDir)
	if err != nil {
		return err
	}
	limited, err := hasRateLimit(t.config.RunDir)
	if err != nil {
		return err
	}
	makeRoom()
	for _, name := range slices.Sorted(maps.Keys(t.sets)) {
		err = errors.Join(err, t.conn.AddSet(t.sets[name], nil))
		t.conn.FlushSet(t.sets[name])
	}
	builder{t.conn.Conn, t.table}.rules(t.config, ownTrafficOnly)
	if limited {
		builder{t.conn.Conn, t.table}.rateLimit(t.config)
	}
	if err := errors.Join(err, t.queue(t.wanted, true), t.conn.commit()); err != nil {
		return err
	}
	for _, p := range t.parts {
		t.marked.mark(part{}, p)
	}
	return errors.Join(prepareHost(t.config), t.extendUDPTimeout())
}
