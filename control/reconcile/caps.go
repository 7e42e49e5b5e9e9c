package reconcile

import (
	"slices"
	"sync"

	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// capCheck gives a function that says why the namespace's caps keep a unit from having a pod, if they do.
// Every pod of every kind passes it, so there is no other way to a node.
func (p *pass) capCheck() func(*state.Unit) state.PlacementFailure {
	namespace := p.w.Namespace
	if !p.tx.Capped(namespace) {
		return func(*state.Unit) (none state.PlacementFailure) { return none }
	}
	rolling := sync.OnceValue(p.rolloutWillFreeRoom)
	return func(u *state.Unit) (none state.PlacementFailure) {
		own := u.OwnContent().Use
		need, use := own.Plus(api.Use{DiskMiB: p.volumeGrowthMiB(u)}), p.tx.UseOf(namespace)
		switch {
		case p.tx.OverCap(namespace, need, api.Use{}) == "":
			return none
		case p.tx.OverCap(namespace, need, use.Leaving) == "" || rolling():
			return waiting("waiting for a pod to stop, since the namespace %s is at its cap", namespace)
		}
		if over := p.tx.OverCap(namespace, own, use.Total); over != "" {
			return state.PlacementFailure{NeverFits: true, Reason: "the pod alone needs " + over}
		}
		return blocked("the pod needs %s", p.tx.OverCap(namespace, need, use.Leaving))
	}
}

// rolloutWillFreeRoom reports whether a new pod is on trial, whose proof lets an old one stop.
func (p *pass) rolloutWillFreeRoom() bool {
	return slices.ContainsFunc(p.units, func(u *state.Unit) bool { return u.Pod.Wanted() && isStale(u) }) &&
		slices.ContainsFunc(p.units, func(u *state.Unit) bool { return u.Pod.Wanted() && !isStale(u) && u.Pod.Unproven })
}

// volumeGrowthMiB is how much more disk the unit's volumes take once it has a pod.
func (p *pass) volumeGrowthMiB(u *state.Unit) (mib int) {
	if !u.Content().HasVolumes() {
		return 0
	}
	pod := u.Content().Pod
	for _, name := range pod.UnitVolumes() {
		mib += p.tx.GrowthMiB(u.VolumePrefix()+name, pod.Volumes[name].SizeMiB)
	}
	for _, name := range u.SharedVolumes() {
		key := state.Key(p.w.Namespace, name)
		_, _, size := p.tx.SharedOwner(p.w.Namespace, name)
		if v := state.Volumes.Get(p.tx, key); v != nil {
			size = nextSharedSize(p.tx.View, v)
		}
		mib += p.tx.GrowthMiB(key, max(size, pod.SharedSizeMiB(p.w.Name, name)))
	}
	return mib
}

// releaseGivenUp lets the pods of a long silent node go before their successors are ready, where a cap leaves no room for both.
func (p *pass) releaseGivenUp() {
	if p.w.Kind == spec.Service && p.tx.Capped(p.w.Namespace) &&
		p.tx.OverCap(p.w.Namespace, p.w.TargetContent().Use, api.Use{}) != "" {
		p.replace(p.filter(func(u *state.Unit) bool { return isGivenUp(u) && !u.Retiring && u.Stopped == "" }))
	}
}
