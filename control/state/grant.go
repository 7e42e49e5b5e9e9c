package state

import (
	"net/netip"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
)

var (
	grants = storedTable(kindGrant, func(key string, g *record.Grant) []object { return []object{{key: key, record: g}} })
	// Grants are by the Key of the local party's namespace and their name.
	Grants = grants.Rows

	grantsByWorkload = db.NewTable[*record.Grant]()
	grantsByAddress  = db.NewTable[*record.Grant]()
)

// GrantWorkloadKey is the key of the workload at the grant's local end, which need not exist.
func GrantWorkloadKey(g *record.Grant) string { return Key(g.Local().Namespace, g.Local().Workload) }

// AddGrant stores a grant whose name is free.
func (tx *Tx) AddGrant(g *record.Grant) { tx.putGrant(g, g) }

// RemoveGrant forgets a grant.
func (tx *Tx) RemoveGrant(g *record.Grant) { tx.putGrant(g, nil) }

func (tx *Tx) putGrant(g, row *record.Grant) {
	grants.Put(tx, Key(g.Local().Namespace, g.Name), row)
	grantsByWorkload.Put(tx, GrantWorkloadKey(g)+"/"+g.Name, row)
	if g.Accepted() {
		grantsByAddress.Put(tx, g.Address.String(), row)
	}
}

// GrantsOf lists the grants, at either end, that have a workload's name.
func (v View) GrantsOf(w *Workload) []*record.Grant { return grantsByWorkload.List(v, w.Key+"/") }

// GrantAt finds the accepted grant that has an address. It is nil if none has.
func (v View) GrantAt(address netip.Addr) *record.Grant {
	return grantsByAddress.Get(v, address.String())
}
