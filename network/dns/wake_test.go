package dns

import (
	"net/netip"
	"testing"

	"github.com/zero/zero/internal/must"
)

func TestALookUpOfAnAwaitedUnitWaitsForItsAddress(t *testing.T) {
	server, waits := NewServer(), make(chan string, 8)
	defer server.Close()
	server.OnWait = func(workloadID, key string) func() {
		waits <- workloadID + "/" + key
		return func() { waits <- "done" }
	}
	setUnit := func(address string, awaited bool) {
		must.Do(t, server.Apply(State{
			Version: Version, Listen: gateway,
			Pods: map[netip.Addr]*Pod{
				online:  {ID: "caller", Namespace: "shop", Connects: map[string]string{"box.shop": "1"}},
				offline: {ID: "stranger", Namespace: "shop"},
			},
			Workloads: map[string]*Workload{"1": {
				Address: netip.MustParseAddr("10.96.0.1"),
				Units:   map[string]netip.Addr{"ann": netip.MustParseAddr(address)}, Awaited: map[string]bool{"ann": awaited},
			}},
		}))
	}
	expect := func(got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	setUnit("10.96.0.0", true)
	expect(brief(ask(t, offline, "ann.box")), "NXDOMAIN")
	expect(brief(ask(t, online, "box")), "10.96.0.1")
	if len(waits) > 0 {
		t.Fatalf("%s was woken by a pod that does not connect to it, or by its workload's name", <-waits)
	}

	answer := make(chan string)
	go func() { answer <- brief(ask(t, online, "ann.box")) }()
	expect(<-waits, "1/ann")
	setUnit("10.64.0.9", false)
	expect(<-answer, "10.64.0.9")
	expect(<-waits, "done")

	setUnit("10.96.0.0", true)
	expect(brief(ask(t, online, "ann.box")), "10.96.0.0") // once the wait is over
}
