package commands

import (
	"slices"
	"time"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// planGrace is how long an image outlives its name being pushed over, so that a plan made before can still be applied.
const planGrace = 7 * 24 * time.Hour

// AddImage stores a pushed image under a name, in place of any that had it.
func AddImage(tx *state.Tx, name string, image record.Image) {
	digest := image.Resolved.Digest
	if tag := state.Tags.Get(tx, name); tag != nil && tag.Digest != digest {
		earlier := *state.Images.Get(tx, tag.Digest)
		earlier.KeepUntil = tx.Now.UTC().Add(planGrace)
		state.Images.Put(tx, tag.Digest, &earlier)
	}
	if known := state.Images.Get(tx, digest); known != nil { // another archive can hold more of its architectures
		blobs := slices.Compact(slices.Sorted(slices.Values(slices.Concat(known.Blobs, image.Blobs))))
		image.Blobs, image.KeepUntil = blobs, known.KeepUntil
	}
	state.Images.Put(tx, digest, &image)
	state.Tags.Put(tx, name, &record.Tag{Name: name, Digest: digest, PushedAt: tx.Now.UTC()})
}

// DeleteImage removes a pushed image's name.
func DeleteImage(tx *state.Tx, name string) error {
	if state.Tags.Delete(tx, name) == nil {
		return api.Errorf(api.NotFound, "no pushed image is named %s; run `zero image list` to see the images", name)
	}
	return nil
}

// SweepImages forgets the images that no name, revision or recent plan needs.
func SweepImages(tx *state.Tx) {
	needed := map[string]bool{}
	for _, tag := range state.Tags.All(tx) {
		needed[tag.Digest] = true
	}
	for _, w := range state.Workloads.All(tx) {
		for _, digest := range w.PushedImages {
			needed[digest] = true
		}
	}
	for _, image := range state.Images.List(tx, "") {
		if !needed[image.Resolved.Digest] && !tx.Now.Before(image.KeepUntil) {
			state.Images.Delete(tx, image.Resolved.Digest)
		}
	}
}
