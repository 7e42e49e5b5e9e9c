package place

import (
	"strconv"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// overCaps says why a planned spec does not fit its namespace's caps, if it does not.
func overCaps(v state.View, planned *spec.Spec, content *state.Content, stored *state.Workload) string {
	namespace := planned.Namespace
	if !v.Capped(namespace) {
		return ""
	}
	need, freed := plannedUse(v, planned, content), v.UseOf(namespace).Leaving
	replacing, kept := false, api.Use{}
	if stored != nil && !planned.Kind.RunsToCompletion() {
		for _, u := range v.UnitsOf(stored) {
			if !u.Pod.Wanted() {
				continue
			}
			kept = kept.Plus(u.Use)
			replacing = replacing || !v.KeepsPod(u, content)
			if u.Keyed {
				need = need.Plus(content.WithLimits(u.Values.Limits).Use).Plus(api.Use{DiskMiB: ownGrowthMiB(v, planned, u.Key)})
			}
		}
	}
	if !replacing { // those pods stay, even above a cap that has been lowered
		need, kept = need.Minus(kept), api.Use{}
	}
	if over := v.OverCap(namespace, need, freed.Plus(kept)); over != "" {
		return "the pods need " + over
	}
	if !replacing || *planned.Settings.Rollout.MaxUnavailable > 0 || wantedPods(v, planned) == 0 {
		return ""
	}
	// The first new pod starts beside all the old ones that are still wanted, and the last beside one.
	first, last := v.OverCap(namespace, content.Use, freed), v.OverCap(namespace, need.Plus(stored.TargetContent().Use), freed.Plus(kept))
	if first != "" && kept.Units <= need.Units {
		return "the extra pod that the rollout starts with needs " + first + "; or " + SurgeAdvice
	} else if last != "" {
		return "the new pods and the last old one need " + last + "; or " + SurgeAdvice
	}
	return ""
}

// plannedUse is what a planned spec's pods use, but for keyed ones, with what its volumes have yet to take.
func plannedUse(v state.View, planned *spec.Spec, content *state.Content) api.Use {
	pods := wantedPods(v, planned)
	if planned.Kind.RunsToCompletion() {
		pods = 1
	}
	use := content.Use.Times(pods)
	if len(content.Pod.UnitVolumes()) > 0 {
		for key := range pods {
			use.DiskMiB += ownGrowthMiB(v, planned, strconv.Itoa(key))
		}
	}
	for _, name := range content.SharedVolumes(planned.Name) {
		use.DiskMiB += v.GrowthMiB(state.Key(planned.Namespace, name), content.Pod.SharedSizeMiB(planned.Name, name))
	}
	return use
}

func ownGrowthMiB(v state.View, planned *spec.Spec, key string) (mib int) {
	for _, name := range planned.Pod.UnitVolumes() {
		mib += v.GrowthMiB(state.Key(planned.Namespace, record.VolumePrefix(planned.Name, key)+name), planned.Pod.Volumes[name].SizeMiB)
	}
	return mib
}
