package autoscale_test

import (
	"slices"
	"testing"
	"time"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

func TestNoCallerWakesAUnitThatHasExpired(t *testing.T) {
	w := newWorld(t)
	w.apply(webSpec(spec.Settings{Replicas: new(0), WakeOnConnect: true}, "1"))
	w.Must(func(tx *state.Tx) {
		must.Get(commands.CreateUnit(tx, w.web(), api.NewUnit{Key: "ann", Stopped: true, TTLSeconds: new(60)}, "test"))
	})
	w.Advance(time.Minute)
	w.demand(link.Demand{HeldUnits: []string{"ann"}})
	w.told()
	ann := func() *state.Unit { return w.View().FindUnit(w.web(), "ann") }
	w.require(ann().Pod == nil && slices.Equal(w.service.FailingUnits, []string{"ann"}), "it has woken, or callers wait: %+v", w.service)

	w.Must(func(tx *state.Tx) { must.Do(t, commands.UpdateUnit(tx, ann(), api.UnitChange{TTLSeconds: new(60)})) })
	w.require(ann().Pod.Wanted(), "with a new time to live it does not wake")
}
