package state

import (
	"slices"
	"time"

	"github.com/zero/zero/schemas/spec"
)

// planGrace is how long an image outlives its name being pushed over, so that a plan made before can still be applied.
const planGrace = 7 * 24 * time.Hour

// Tag is a pushed image's name.
type Tag struct {
	// Name is canonical.
	Name     string    `json:"name"`
	Digest   string    `json:"digest"`
	PushedAt time.Time `json:"pushed_at"`
}

// Image is a pushed image whose blobs control holds.
type Image struct {
	// Resolved is what a plan writes for it, but for the name.
	Resolved  spec.Resolved `json:"resolved"`
	SizeBytes int64         `json:"size_bytes"`
	// Blobs are the digests of all its parts.
	Blobs     []string  `json:"blobs"`
	KeepUntil time.Time `json:"keep_until,omitzero"`
}

// AddImage stores an image under a name, in place of any that had it.
func (s *State) AddImage(tag Tag, image *Image) {
	if earlier := s.Images[s.Tags[tag.Name].Digest]; earlier != nil && earlier.Resolved.Digest != tag.Digest {
		earlier.KeepUntil = tag.PushedAt.Add(planGrace)
		s.put(kindImage, earlier.Resolved.Digest, earlier)
	}
	if known := s.Images[tag.Digest]; known == nil {
		s.Images[tag.Digest] = image
	} else { // another archive can hold more of its architectures
		known.Blobs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(known.Blobs, image.Blobs))))
	}
	s.put(kindImage, tag.Digest, s.Images[tag.Digest])
	s.Tags[tag.Name] = tag
	s.put(kindTag, tag.Name, tag)
}

// RemoveTag forgets an image's name.
func (s *State) RemoveTag(name string) {
	delete(s.Tags, name)
	s.remove(kindTag, name)
}

// SweepImages forgets the images that no name, revision or recent plan needs.
func (s *State) SweepImages(now time.Time) {
	needed := map[string]bool{}
	for _, tag := range s.Tags {
		needed[tag.Digest] = true
	}
	for w := range s.Workloads() {
		for _, digest := range w.PushedImages {
			needed[digest] = true
		}
	}
	for digest, image := range s.Images {
		if !needed[digest] && !now.Before(image.KeepUntil) {
			delete(s.Images, digest)
			s.remove(kindImage, digest)
		}
	}
}
