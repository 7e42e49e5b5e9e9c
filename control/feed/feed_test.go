package feed_test

import (
	"testing"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/feed"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/memcontrol"
)

func TestANodeHearsOfAChangedDrainTimeout(t *testing.T) {
	c := memcontrol.New(t, engine.Config{})
	must.Do(t, c.Join("a", nil))
	session, encoder := c.Feeds.Open("a", must.Get(c.BeginSession("a")), nil), feed.Encoder{Node: "a", Protocol: link.Protocol}
	must.Do(t, c.Report("a", link.Report{Host: &api.Host{Architecture: "amd64", MemoryMiB: 8192, MaxPods: 10}}))
	for _, seconds := range []int{600, 2} {
		must.Get(c.Apply(spec.Spec{
			Name: "web", Pod: spec.Pod{Containers: []spec.Container{{Name: "main", Image: memcontrol.Image}}},
			Settings: spec.Settings{DrainTimeoutSeconds: &seconds},
		}))
		news, _ := session.Take()
		if pods := must.Get(encoder.Encode(news)).Pods; len(pods) != 1 || pods[0].Lifecycle.DrainSeconds != seconds {
			t.Fatalf("after a change to %d s, the node is sent %+v", seconds, pods)
		}
	}
}
