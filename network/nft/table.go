package nft

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/google/nftables"
	"github.com/ti-mo/conntrack"

	"github.com/zero/zero/schemas/link"
)

// Config is what stays the same while a table is open.
type Config struct {
	Ranges link.Ranges
	// Subnet is this node's part of Ranges.Pods.
	Subnet netip.Prefix
	// NodePorts are the TCP ports, besides DNS, that pods reach at the node's gateway address.
	NodePorts []uint16
	// RunDir is a folder that lasts until the machine reboots.
	RunDir string
	// FlowsPerPod is how many flows one pod may have open. Default: a quarter of the kernel's table.
	FlowsPerPod int
}

// Table is the node's table. Its methods are for one goroutine.
type Table struct {
	// Disturbed says that someone else has changed the firewall. Apply repairs it.
	Disturbed <-chan struct{}
	// Refused says that Refusals has news.
	Refused <-chan struct{}

	config  Config
	conn    *connection
	tracker *conntrack.Conn
	table   *nftables.Table
	sets    map[string]*nftables.Set
	closers []io.Closer

	parts map[partName]part
	// claims holds each element's value once for each part that wants it. The last is in force.
	claims map[element][]string
	stale  staleFlows

	intact, neighboursKnown atomic.Bool
	warnings                []string
}

type partName struct{ kind, id string }

// Open checks the ranges and prepares a table. What an earlier process left stays in force until the first Apply.
func Open(config Config) (_ *Table, err error) {
	if err := CheckRanges(config.Ranges, config.Subnet); err != nil {
		return nil, err
	}
	t := &Table{config: config, table: ownTable(), parts: map[partName]part{}, claims: map[element][]string{}}
	t.sets = newSets(t.table)
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	// An abstract socket belongs to the network namespace, as the table does.
	lock, err := net.ListenPacket("unixgram", "@zero-nft")
	if err != nil {
		return nil, fmt.Errorf("another Zero manages this machine's network; stop it first: %w", err)
	}
	t.closers = append(t.closers, lock)
	t.conn, err = connect()
	if err != nil {
		return nil, err
	}
	t.closers = append(t.closers, t.conn)
	t.tracker, err = conntrack.Dial(nil)
	if err != nil {
		return nil, err
	}
	t.closers = append(t.closers, t.tracker)
	if config.FlowsPerPod == 0 {
		t.config.FlowsPerPod = t.defaultShare()
	}
	if err := t.watchRules(); err != nil {
		return nil, fmt.Errorf("watching the firewall: %w", err)
	}
	if err := t.watchRefusals(); err != nil {
		return nil, fmt.Errorf("listening to netfilter log group %d: %w", logGroup, err)
	}
	return t, nil
}

func ownTable() *nftables.Table {
	return &nftables.Table{Name: tableName, Family: nftables.TableFamilyINet}
}

// Close leaves the table in force.
func (t *Table) Close() {
	for _, closer := range t.closers {
		_ = closer.Close() // sockets with nothing unsent
	}
}

// Warnings names other firewalls that may block pods' traffic, and what the kernel lacks.
func (t *Table) Warnings() []string {
	if t.config.FlowsPerPod == 0 {
		return append(slices.Clip(t.warnings), noShares)
	}
	return t.warnings
}

// Apply makes a change in one transaction, and repairs whatever was disturbed.
// The change is remembered even if it fails, so an empty one tries again.
func (t *Table) Apply(change Change) error {
	before := map[element][]string{}
	if change.Hosts != nil {
		t.replace(partName{kind: "hosts"}, hostsPart(change.Hosts), before)
	}
	for id, pod := range change.Pods {
		t.replace(partName{"pod", id}, podPart(pod), before)
	}
	for id, service := range change.Services {
		name := partName{"service", id}
		t.replace(name, servicePart(service, t.parts[name]), before)
	}
	// An update fails when the kernel's table is not what was left there.
	if !t.intact.Swap(true) || t.update(before) != nil {
		if err := t.rebuildAsAble(); err != nil {
			t.intact.Store(false)
			return fmt.Errorf("writing the nftables table %q: %w", tableName, err)
		}
	}
	if !t.neighboursKnown.Swap(true) {
		if err := t.joinNeighbours(); err != nil {
			t.neighboursKnown.Store(false)
			return fmt.Errorf("adding to iptables' filter table: %w", err)
		}
	}
	return t.clearFlows()
}

// replace swaps a part, and notes in before how the elements that it touches first stood.
func (t *Table) replace(name partName, next part, before map[element][]string) {
	old := t.parts[name]
	differing := func(a, b part, change func(claims []string, value string) []string) {
		for e, value := range a.elements {
			if other, ok := b.elements[e]; ok && other == value {
				continue
			}
			if _, ok := before[e]; !ok {
				before[e] = slices.Clone(t.claims[e])
			}
			t.claims[e] = change(t.claims[e], value)
			if len(t.claims[e]) == 0 {
				delete(t.claims, e)
			}
		}
	}
	differing(old, next, func(claims []string, value string) []string {
		i := slices.Index(claims, value)
		return slices.Delete(claims, i, i+1)
	})
	differing(next, old, func(claims []string, value string) []string { return append(claims, value) })
	t.stale.note(old, next)
	t.parts[name] = next
	if next.elements == nil {
		delete(t.parts, name)
	}
}

func inForce(claims []string) []string { return claims[max(len(claims)-1, 0):] }

func (t *Table) update(before map[element][]string) error {
	removed, added := map[element][]string{}, map[element][]string{}
	for e, old := range before {
		if !slices.Equal(inForce(old), inForce(t.claims[e])) {
			removed[e], added[e] = old, t.claims[e]
		}
	}
	return errors.Join(t.queue(removed, false), t.queue(added, true), t.conn.commit())
}

func (t *Table) queue(elements map[element][]string, add bool) error {
	bySet := map[string][]nftables.SetElement{}
	for e, claims := range elements {
		for _, value := range inForce(claims) {
			item := nftables.SetElement{Key: []byte(e.key)}
			if half := len(e.key) / 2; t.sets[e.set].Interval {
				item.Key, item.KeyEnd = item.Key[:half], item.Key[half:]
			}
			if add {
				item.Val = []byte(value)
			}
			bySet[e.set] = append(bySet[e.set], item)
		}
	}
	send := t.conn.SetDeleteElements
	if add {
		send = t.conn.SetAddElements
	}
	for set, items := range bySet {
		for chunk := range slices.Chunk(items, 512) { // a netlink attribute holds 64 KiB
			if err := send(t.sets[set], chunk); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Table) rebuild() error {
	onlyRouter, err := claimForwarding(t.config.RunDir)
	if err != nil {
		return err
	}
	limited, err := claimRateLimit(t.config.RunDir)
	if err != nil {
		return err
	}
	t.conn.AddTable(t.table) // so that deleting it cannot fail
	t.conn.DelTable(t.table)
	t.conn.AddTable(t.table)
	for _, name := range slices.Sorted(maps.Keys(t.sets)) {
		err = errors.Join(err, t.conn.AddSet(t.sets[name], nil))
	}
	builder{t.conn.Conn, t.table}.rules(t.config, onlyRouter)
	if limited {
		builder{t.conn.Conn, t.table}.rateLimit(t.config)
	}
	if err := errors.Join(err, t.queue(t.claims, true), t.conn.commit()); err != nil {
		return err
	}
	for _, p := range t.parts {
		t.stale.note(part{}, p)
	}
	t.stale.orphans = true
	return prepareHost(t.config)
}
