package routes

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/network/ingress"
	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// routeChanger gives a function that changes the host name of one among some routes, and gives what the proxy is sent for that.
func routeChanger(t testing.TB, routes int) func() ingress.Change {
	m := newModel(Config{Firewall: nft.Config{
		Subnet: netip.MustParsePrefix("10.64.0.0/22"),
		Ranges: link.Ranges{Pods: netip.MustParsePrefix("10.64.0.0/12"), Services: netip.MustParsePrefix("10.96.0.0/16")},
	}})
	var sum ingress.Change
	route := func(i int, host string) ingress.Change {
		id, high, low := fmt.Sprint("w", i), byte(1+i/250), byte(2+i%250)
		must.Do(t, m.update(link.Network{
			Snapshot: !m.hasSnapshot,
			Services: map[string]*link.Service{id: {Address: netip.AddrFrom4([4]byte{10, 96, high, low}), Ports: []link.ServicePort{
				{Name: "http", Protocol: spec.TCP, Port: 8080, HTTP: &spec.PublicHTTP{Hosts: []string{host}}},
			}}},
			Endpoints: map[string]map[string]*link.Endpoint{
				id: {"0": {Pod: id, Node: "other", Address: netip.AddrFrom4([4]byte{10, 65, high, low}), Balanced: true}},
			},
		}))
		change := m.takeWork().ingress
		sum.Add(change)
		return change
	}
	for i := range routes {
		route(i, fmt.Sprint(i, ".test"))
	}
	turn := 0
	return func() ingress.Change {
		turn++
		return route(0, []string{"even.test", "odd.test"}[turn%2])
	}
}

func TestAChangeOfOneRouteIsNoLargerAmongThousands(t *testing.T) {
	few, many := routeChanger(t, 10), routeChanger(t, 5000)
	if change := many(); len(change.Services) != 1 || len(change.Units) != 0 {
		t.Errorf("the proxy is sent %d services, and the units of %d", len(change.Services), len(change.Units))
	}
	if a, b := testing.AllocsPerRun(20, func() { few() }), testing.AllocsPerRun(20, func() { many() }); b > a {
		t.Errorf("it takes %v allocations among 10 routes, and %v among 5,000", a, b)
	}
}

func BenchmarkRouteChange(b *testing.B) {
	for _, routes := range []int{10, 5000} {
		b.Run(fmt.Sprint(routes), func(b *testing.B) {
			change := routeChanger(b, routes)
			for b.Loop() {
				change()
			}
		})
	}
}
