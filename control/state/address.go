package state

import (
	"net/netip"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/record"
)

var (
	reservedAddresses = storedTable(kindAddress, func(key string, r *record.ReservedAddress) []object {
		return []object{{key: key, record: r}}
	})
	// ReservedAddresses are by the Key of the deleted workload.
	ReservedAddresses = reservedAddresses.Rows

	reservedByAddress = db.NewTable[*record.ReservedAddress]()
)

// IsReserved reports whether an address is kept for a deleted workload.
func (v View) IsReserved(address netip.Addr) bool {
	return reservedByAddress.Get(v, address.String()) != nil
}

func (tx *Tx) reserveAddress(key string, reserved *record.ReservedAddress) {
	reservedAddresses.Put(tx, key, reserved)
	reservedByAddress.Put(tx, reserved.Address.String(), reserved)
}

// TakeReservedAddress ends the reservation for a workload's key, and gives its address. It reports whether there was one.
func (tx *Tx) TakeReservedAddress(key string) (netip.Addr, bool) {
	reserved := reservedAddresses.Delete(tx, key)
	if reserved == nil {
		return netip.Addr{}, false
	}
	reservedByAddress.Delete(tx, reserved.Address.String())
	return reserved.Address, true
}

func loadReservedAddresses(tx *Tx, from Source) error {
	return each(from, kindAddress, tx.reserveAddress)
}
