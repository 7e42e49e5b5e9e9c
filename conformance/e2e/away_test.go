package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/schemas/api"
)

func TestBusyWrittenWhileTheAgentIsAwayOutranksATimeToLive(t *testing.T) {
	z := start(t)
	const script = `trap 'touch /zaroz/signals/busy; exec sleep 77002' USR1; touch /zaroz/signals/ready; sleep 77001 & wait`
	serve(z, "arena", with(workload("arena", shell("c", script), `"policy": {}`), `"settings": {"drain_timeout_seconds": 0}`))
	server := processOf(z, script)

	const ttl = 4
	held := allocate(z, "arena", api.NewAllocation{TTLSeconds: ttl})
	lapsed := time.After(ttl * time.Second)
	resume := keepAway(t, z, lab.Agent, lab.Dev)
	lab.Signal(t, server.PID, syscall.SIGUSR1)
	processOf(z, "77002")
	<-lapsed
	resume()

	z.WaitKey("arena", held.Unit.Key, "busy", func(u api.Unit) bool { return u.Busy })
	if said := story(t, z, "arena", held.Unit.ID); strings.Contains(said, "released") {
		t.Errorf("the allocation has ended: %s", said)
	}
}
