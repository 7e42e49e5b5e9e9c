package control_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func TestAWorkloadThatIsMadeAgainKeepsItsAddress(t *testing.T) {
	c := &cluster{TB: t, ctx: t.Context(), dir: t.TempDir()}
	c.settings.ServiceSubnet = netip.MustParsePrefix("10.207.0.0/28") // 14 addresses
	c.start()
	c.push("web:1", "first")
	node := c.addNode("a")
	port := 1000
	// A node is told the address of each workload that has a public port.
	create := func(name string) (address netip.Addr) {
		port++
		c.deploy(workload{name: name, pod: public(fmt.Sprint(`"port": `, port)), settings: `"replicas": 0`})
		node.until(func() bool {
			address = node.addresses[uint16(port)]
			return address.IsValid()
		})
		return address
	}
	first, second, third := create("z"), create("y"), create("x")
	for _, name := range []string{"z", "y", "x"} {
		c.remove(name)
	}
	c.stop()
	node.disconnect()
	c.start()
	node.connect()
	equal(t, "after a restart", create("x"), third)
	for i := range 11 {
		if address := create(fmt.Sprint("other", i)); !third.Less(address) {
			t.Fatalf("another workload got %s while there were free addresses", address)
		}
	}
	equal(t, "with none free", create("late"), first)
	equal(t, "the one that is still reserved", create("y"), second)
	c.refused(failure(c.apply(must.Get(c.plan(workload{name: "z"})))), api.Conflict, "room for no more than its 14 workloads")
}
