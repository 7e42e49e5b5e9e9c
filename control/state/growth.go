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

// capAllowsGrowth counts all of a workload's mounted volumes at once, so that its plan and each of its units get the same answer.
func (v View) capAllowsGrowth(w *Workload, next *Content) bool {
	if !v.Capped(w.Namespace) {
		return true
	}
	mib := 0
	for _, volume := range v.VolumesOf(w.Namespace, w.Name) {
		if _, _, name := volume.Parts(); volume.RequestedMiB > 0 {
			mib += max(0, next.Pod.Volumes[name].SizeMiB-volume.ReservedMiB())
		}
	}
	return v.CheckDiskCap(w.Namespace, mib) == nil
}
