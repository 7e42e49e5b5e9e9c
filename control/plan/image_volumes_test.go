package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/zero/zero/schemas/spec"
)

func TestImageVolumesAreWrittenOutOnce(t *testing.T) {
	c := newCluster(t)
	c.image.Volumes = []string{"/var/lib/db/", "/var/lib/db/logs", "/cache/pages", "/a-b", "/a/b"}
	request := func() Request {
		decoded, faults := spec.Decode([]byte(`{"name": "web", "stateful": true, "pod": {
			"image_volume_mib": 32, "scratch": {"s": {"size_mib": 1}}, "containers": [{"name": "web", "image": "web:1", "args": ["x"],
			"mounts": [{"scratch": "s", "path": "/cache"}, {"scratch": "s", "path": "/var/lib/db/tmp"}]}]}}`))
		return Request{Spec: decoded, Faults: faults}
	}
	pod := c.apply(request()).Pod
	var got string
	for _, mount := range pod.Containers[0].Mounts[2:] {
		got += fmt.Sprintf("%s=%s:%d ", mount.Path, mount.Volume, pod.Volumes[mount.Volume].SizeMiB)
	}
	if want := "/a-b=web-7811fff2:32 /a/b=web-a-b:32 /var/lib/db=web-var-lib-db:32 "; got != want || pod.ImageVolumeMiB != 0 {
		t.Errorf("got %q and image_volume_mib %d, want %q and none", got, pod.ImageVolumeMiB, want)
	}
	c.apply(request()) // changes nothing
}

func TestAnImageVolumeWhoseNameIsTakenSaysSo(t *testing.T) {
	c := newCluster(t)
	c.image.Volumes = []string{"/data"}
	decoded, faults := spec.Decode([]byte(`{"name": "web", "stateful": true, "pod": {
		"image_volume_mib": 32, "volumes": {"web-data": {"size_mib": 32}},
		"containers": [{"name": "web", "image": "web:1", "args": ["x"], "mounts": [{"volume": "web-data", "path": "/app/data"}]}]}}`))
	_, err := c.plan(Request{Spec: decoded, Faults: faults})
	if err == nil || !strings.Contains(err.Error(), "has the name web-data") || strings.Contains(err.Error(), "set pod.image_volume_mib") {
		t.Errorf("the plan gives %v", err)
	}
}
