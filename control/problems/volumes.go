package problems

import (
	"slices"
	"time"

	"github.com/zero/zero/control/db"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/volumeops"
	"github.com/zero/zero/schemas/api"
)

// A volume is filling from the first percentage, until it is back below the second.
const fillingPercent, roomyPercent = 90, 85

var volumes = source{
	kind: "volume",
	triggers: func(v state.View, changes db.Changes, wake func(string, time.Duration)) {
		wakeChanged(state.Volumes)(v, changes, wake)
		for _, change := range state.Workloads.Writes(changes) {
			for _, volume := range state.Volumes.From(v, change.Key+".", "") {
				wake(volume.Key(), soon)
			}
			if w := change.Either(); w.Current() != nil {
				for _, name := range w.Current().SharedVolumes(w.Name) {
					wake(state.Key(w.Namespace, name), soon)
				}
			}
		}
	},
	inspect: func(in *inspection, key string) {
		v := state.Volumes.Get(in, key)
		if v == nil {
			return
		}
		in.namespace, in.name = v.Namespace, v.Name
		limit := fillingPercent
		if in.listed(api.ProblemVolumeFilling) {
			limit = roomyPercent
		}
		inUse := slices.ContainsFunc(in.WorkloadsOfVolume(v.Volume), func(user *state.Workload) bool { return !atRest(user) })
		switch w := in.WorkloadForVolume(v.Volume); {
		case v.Missing:
			in.report(api.ProblemVolumeLost, "%s", volumeops.WhyMissing(in.View, v))
		case w == nil || w.ID != v.WorkloadID || !inUse || v.SetAside() || v.SizeMiB == 0: // nothing writes to it
		case v.UsedMiB*100 >= v.SizeMiB*limit:
			in.report(api.ProblemVolumeFilling, "%d of its %d MiB are used; raise its size_mib in the spec of %s, or delete files in it",
				v.UsedMiB, v.SizeMiB, w.Name)
		case v.InodesPercent >= limit:
			in.report(api.ProblemVolumeFilling, "it has %d%% of the files that its size allows, at one for each 8 KiB; "+
				"raise its size_mib in the spec of %s, or delete files in it", v.InodesPercent, w.Name)
		}
	},
}
