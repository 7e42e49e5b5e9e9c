package routes

import (
	"net/netip"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/network/nft"
	"github.com/zero/zero/schemas/link"
)

// Whatever control says of the network is refused whole, or else is worked out and can be saved for the next agent.
func FuzzUpdate(f *testing.F) {
	f.Add([]byte(`{"network": {"snapshot": true, "hosts": ["192.0.2.1"],
		"peers": {"b": {"public_key": "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=", "endpoint": "192.0.2.2:1", "subnet": "10.64.4.0/22"}},
		"services": {"w": {"name": "web", "address": "10.96.0.1", "ports": [{"name": "h", "protocol": "tcp", "port": 80, "public": 443}]}},
		"endpoints": {"w": {"0": {"pod": "p", "node": "a", "address": "10.64.0.2", "balanced": true, "ports": {"h": 81}}, "1": {}}},
		"policies": {"p": {"workload_id": "w", "accepts": [{"nodes": ["b"], "lease": 20000}],
			"reaches": [{"workload_id": "w"}], "cidrs": [{"range": "10.0.0.0/8"}]}}}}`),
		[]byte(`{"network": {"services": {"w": null}, "peers": {"b": null}, "endpoints": {"x": {"0": null}}, "grants": [{}]}}`))
	f.Add([]byte(`{"network": {"snapshot": true}}`), []byte(`{"network": {"hosts": ["192.0.2.1"], "services": {"w": {}}}}`))
	config := Config{Node: "a", Firewall: nft.Config{
		Subnet: netip.MustParsePrefix("10.64.0.0/22"),
		Ranges: link.Ranges{Pods: netip.MustParsePrefix("10.64.0.0/12"), Services: netip.MustParsePrefix("10.96.0.0/16")},
	}}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		m := newModel(config)
		saved := func(m *model) string {
			text, err := json.Marshal(m.snapshot(), json.Deterministic(true))
			if err != nil {
				t.Fatal(err)
			}
			return string(text)
		}
		if err := m.addPod("p", netip.MustParseAddr("10.64.0.2")); err != nil {
			t.Fatal(err)
		}
		for _, message := range [][]byte{first, second} {
			var update link.Update
			if json.Unmarshal(message, &update) != nil || update.Network == nil {
				continue
			}
			before := saved(m)
			if err := m.update(*update.Network); err != nil {
				if saved(m) != before {
					t.Fatalf("a part of it counts, despite %v", err)
				}
				continue
			}
			m.takeWork()
			next := newModel(config)
			if err := next.update(*m.snapshot()); err != nil || saved(next) != saved(m) {
				t.Fatalf("the next agent has %s of %s: %v", saved(next), saved(m), err)
			}
		}
	})
}
