package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestBusyWrittenWhileTheAgentIsAwayOutranksATimeToLive(t *testing.T) {
	z := start(t)
	const script = `trap 'touch /zaroz/signals/busy; exec sleep 77002' USR1; touch /zaroz/signals/ready; sleep 77001 & wait`
	arena := with(workload("arena", shell("c", script), `"policy": {}`), `"settings": {"drain_timeout_seconds": 0}`)
	// On a slow machine the time may be up before the agent is gone, which shows nothing. The next try has longer.
	for ttl := 4 * time.Second; ; ttl *= 2 {
		serve(z, "arena", arena)
		server := processOf(z, script)
		asked := time.Now()
		held := allocate(z, "arena", api.NewAllocation{TTLSeconds: int(ttl.Seconds())})
		lapsed := time.After(ttl)
		resume := killAndKeepDown(t, z, lab.Agent, lab.Dev)
		if time.Since(asked) >= ttl {
			resume()
			z.Delete("arena")
			continue
		}
		lab.Signal(t, server.PID, syscall.SIGUSR1)
		processOf(z, "77002")
		<-lapsed
		resume()

		z.WaitKey("arena", held.Unit.Key, "busy", func(u api.Unit) bool { return u.Busy })
		if said := eventSummary(t, z, "arena", held.Unit.ID); strings.Contains(said, "released") {
			t.Errorf("the allocation has ended: %s", said)
		}
		return
	}
}
