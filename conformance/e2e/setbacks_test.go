package e2e

import (
	"strings"
	"testing"

	"github.com/zero/zero/conformance/lab"
	"github.com/zero/zero/conformance/lab/image"
	"github.com/zero/zero/schemas/api"
)

// Without its users, a numbered user would run with root's group.
func TestAnImageWhoseUsersCannotBeReadIsRefusedEachTime(t *testing.T) {
	z := start(t)
	z.Push(lab.Busybox(t).With("odd:lab", image.Layer{"/etc/passwd": {Text: strings.Repeat("\n", 8<<20+1)}}))
	z.Apply(workload("odd", `{"name": "c", "image": "odd:lab", "user": "33", "command": ["sleep", "1000"]}`))
	status := z.WaitWorkload("odd", "to be ready or stalled", func(w api.Workload) bool {
		return w.Status.State == api.WorkloadReady || w.Status.State == api.WorkloadStalled
	}).Status
	contains(t, status.Reason, "/etc/passwd is not a plain file of at most 8 MiB")
}
