package reconcile_test

import (
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestARebootDuringAStalledRolloutBringsTheWorkingRevisionBack(t *testing.T) {
	for name, shape := range map[string]struct {
		spec  spec.Spec
		ready int
	}{
		"stateless": {service(3, 1, 0), 3},
		"stateful":  {spec.Spec{Stateful: true, Settings: spec.Settings{Replicas: new(3)}}, 2},
		"daemon":    {spec.Spec{Kind: spec.Daemon}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.apply(shape.spec, "1")
			w.converge(api.WorkloadReady)
			w.apply(shape.spec, "broken")
			w.converge(api.WorkloadStalled)
			for range 2 {
				for _, pod := range w.live() {
					pod.Phase, pod.Ready = link.Stopped, false
				}
				w.restartControl()
				for _, node := range nodeNames {
					w.connect(node)
				}
				w.restartControl() // while the new pods are starting
				w.converge(api.WorkloadStalled)
				w.require(w.status().Ready == shape.ready, "after a reboot: %+v", w.status())
			}
			w.apply(shape.spec, "mended")
			w.converge(api.WorkloadReady)
		})
	}
}
