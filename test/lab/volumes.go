package lab

import (
	"io"
	"slices"
	"strconv"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// Volume gets a volume.
func (z *Zero) Volume(name string) api.Volume {
	z.t.Helper()
	return send(z, api.GetVolume, At(name), nil)
}

// WaitOperation waits until an operation on a volume has finished, well or not, and returns it.
func (z *Zero) WaitOperation(volume string, operation api.Operation) api.Operation {
	z.t.Helper()
	z.Eventually(func() error {
		latest, err := client.Get(z.t.Context(), z.Client, api.GetOperation,
			At(volume, strconv.Itoa(operation.Number)).With("wait", "true"))
		if err == nil && !latest.Finished() {
			return api.Errorf(api.Conflict, "the %s of %s is not over: %s", latest.Action, volume, latest.Progress)
		} else if err == nil {
			operation = latest
		}
		return err
	})
	return operation
}

// Snapshot takes a snapshot of a volume, which must succeed.
func (z *Zero) Snapshot(volume, name string) api.Operation {
	z.t.Helper()
	taken := z.WaitOperation(volume, Call(z, api.SnapshotVolume, At(volume), api.NewSnapshot{Name: name}))
	if taken.Error != "" {
		z.Fatalf("the snapshot of %s: %s", volume, taken.Error)
	}
	return taken
}

// Import sends an archive, with further query parameters in pairs. It does not wait for the operation.
func (z *Zero) Import(volume string, archive io.Reader, query ...string) api.Operation {
	z.t.Helper()
	target := At(volume)
	target.With("confirm", target.Path[1])
	for pair := range slices.Chunk(query, 2) {
		target.With(pair[0], pair[1])
	}
	started, err := client.Send[api.Operation](z.t.Context(), z.Client, api.ImportVolume.Endpoint, target, archive)
	z.must(err)
	return started
}
