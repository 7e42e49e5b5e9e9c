package agent

import (
	"context"
	"runtime"
	"sync"

	"github.com/zero/zero/agent/worker"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
)

// withRootImages gives a revision, which may be nil, as a pod has it whose kept roots began with other images.
func withRootImages(revision *link.Revision, assignment link.Assignment) *link.Revision {
	if revision == nil || len(assignment.Volumes) == 0 {
		return revision
	}
	own := *revision // other pods share it
	own.Pod = own.Pod.WithRootImages(func(volume string) *spec.Resolved { return assignment.Volumes[volume].Image })
	own.Pod = own.Pod.ForArchitecture(runtime.GOARCH)
	return &own
}

// neededImages gives a test, for one collection, of whether a pod or a kept root needs an image.
func (n *node) neededImages() func(digest string) bool {
	beneathRoots := sync.OnceValue(n.volumes.KeptImages)
	return func(digest string) bool { return n.usesImage(digest) || beneathRoots()[digest] }
}

// pullForMove fetches the images of pods that are about to come with their volumes.
func (n *node) pullForMove(ctx context.Context, move *link.MoveCall) error {
	puller := worker.Provisioner{Images: n.images, Control: n.control, Mirrors: n.config.Mirrors}
	for _, image := range move.Images {
		if err := puller.PullAhead(ctx, move.NamespaceID, image.Image, image.Login); err != nil {
			return err
		}
	}
	return nil
}
