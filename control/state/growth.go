package state

// GrowsMountedVolumes reports whether the node grows a volume while pods have it. A nil node does not.
func (n *Node) GrowsMountedVolumes() bool {
	return n != nil && n.Host != nil && n.Host.GrowsMountedVolumes
}

// KeepsPod reports whether a unit's live pod moves to another revision without being replaced.
// To UpdatesInPlace it adds the sizes of volumes, which depend on the pod's node.
func (v View) KeepsPod(u *Unit, next *Content) bool {
	if next.SameSizes(u.Content()) {
		return v.UpdatesInPlace(next, u.Content())
	}
	return u.Node.GrowsMountedVolumes() && v.updatesButForSizes(next, u.Content()) && v.capAllowsGrowth(u.Workload, next)
}

// capAllowsGrowth counts all of a workload's units at once, so that its plan and each of them get the same answer.
func (v View) capAllowsGrowth(w *Workload, next *Content) bool {
	if !v.Capped(w.Namespace) {
		return true
	}
	mib := 0
	for _, name := range next.SharedVolumes(w.Name) {
		mib += v.GrowthMiB(Key(w.Namespace, name), next.Pod.SharedSizeMiB(w.Name, name))
	}
	for _, u := range v.UnitsOf(w) {
		if u.Stopped != "" {
			continue
		}
		for _, name := range next.Pod.UnitVolumes() {
			mib += v.GrowthMiB(u.VolumePrefix()+name, next.Pod.Volumes[name].SizeMiB)
		}
		if !u.Pod.Live() { // the others must not take the room that its next pod needs
			mib += next.Use.DiskMiB
		}
	}
	return v.CheckDiskCap(w.Namespace, mib) == nil
}
