package pod

import (
	"testing"
	"time"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func TestABrokenLayerFailsOnlyARunThatHadNotYetSucceeded(t *testing.T) {
	t.Parallel()
	for exitAfter, wantFinished := range map[time.Duration]bool{-time.Millisecond: true, time.Millisecond: false} {
		p := podOf(spec.RestartOnFailure, spec.Main)
		settle(&p, epoch)
		found := epoch.Add(time.Second)
		p.LayerFailed(0, "a write failed", found)
		p.Exited(0, api.Exit{At: found.Add(exitAfter)})
		if c := p.Containers[0]; c.Finished != wantFinished {
			t.Errorf("a run that exits 0 at %v from the failure %s, and finished is %v", exitAfter, c.LastExit.Reason, c.Finished)
		}
	}
}
