package nft

import (
	"bytes"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

func FuzzNetlinkRecords(f *testing.F) {
	f.Add([]byte("zero0\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xc0\x00\x02\x01\x06\x00\x00\x00\x00\x50\x00\x00"))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, data []byte) {
		if name := tableOf(netlink.Message{Data: data}); !bytes.Contains(data, []byte(name)) {
			t.Errorf("it names the table %q", name)
		}
		attributes, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: 2, Data: data},
			{Type: unix.NFTA_TABLE_NAME, Data: []byte(tableName + "\x00")}})
		if err == nil && len(data) < 1<<15 && tableOf(message(0, 0, 0, 0, attributes)) != tableName {
			t.Error("another attribute hides the table's name")
		}
		element := nftables.SetElement{Key: data, Counter: &expr.Counter{Packets: 2}}
		found := denialsIn([]nftables.SetElement{element, {Key: data}, element})
		if (len(found) == 1) != (len(data) == unix.IFNAMSIZ+12) {
			t.Errorf("a key of %d bytes gives %v", len(data), found)
		}
		for name, denials := range found {
			if !bytes.HasPrefix(data, []byte(name)) || len(denials) != 1 || denials[0].Count != 4 {
				t.Errorf("%q has %+v", name, denials)
			}
		}
	})
}
