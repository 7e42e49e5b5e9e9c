package doctor

import "github.com/zero/zero/volumes/disk"

// describeVolumes says what the kernel lets volumes do without holding up their pods. A node works either way.
func describeVolumes() string {
	snapshots, growth := "a snapshot pauses writes for a moment", "they grow while their pods run"
	if disk.CheckSnapshotTarget() != nil {
		snapshots = "a snapshot pauses writes while it is copied, for lack of dm-snapshot"
	}
	if !disk.CanGrowMounted() {
		growth = "growing replaces their pods, for lack of CAP_SYS_RESOURCE"
	}
	return snapshots + "; " + growth
}
