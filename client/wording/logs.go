package wording

import (
	"cmp"

	"github.com/zero/zero/schemas/api"
)

// Gap says what a log lacks at some place, and why.
func Gap(chunk *api.LogChunk) string {
	gap, what, causes := chunk.Missing, "lines may be missing here", gapCauses
	if gap.Lines > 0 {
		what = Count(gap.Lines, "line") + " missing here"
	}
	switch {
	case chunk.Node != "":
		what, causes = what+" (node "+chunk.Node+")", accessGapCauses
	case chunk.Unit != "" && gap.Reason != api.GapEvicted: // that may stand for several units
		what += " (unit " + chunk.Unit + ")"
	}
	return what + ": " + cmp.Or(gap.Message, causes[gap.Reason], string(gap.Reason))
}

var accessGapCauses = map[api.LogGapReason]string{
	api.GapNotStored:   "requests came faster than the node could write them, or its agent was away, or its disk is full",
	api.GapRemoved:     "a part of the log was removed before all of it was read",
	api.GapEvicted:     "logs had filled their share of the node's disk, so the oldest were dropped",
	api.GapInterrupted: "the node's proxy or agent was killed, or the node lost power",
}

var gapCauses = map[api.LogGapReason]string{
	api.GapRotated:     "the log keeps only its newest lines, up to the container's limits.log_mib",
	api.GapNotStored:   "the node could not write them; check whether its disk is full",
	api.GapRemoved:     "a pod's log was removed before all of it was read",
	api.GapEvicted:     "the logs of ended pods had filled their share of the node's disk, so the oldest were dropped",
	api.GapInterrupted: "the node's log keeper was killed, or the node lost power",
}
