package sharing_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

// newGrowingCluster has one node, a, that grows volumes under their pods.
func newGrowingCluster(t *testing.T) *cluster {
	c := newCluster(t)
	c.nodes["a"].grows = true
	c.connect("a")
	return c
}

func (c *cluster) podsOn(node string) string {
	return fmt.Sprint(slices.Sorted(maps.Keys(c.nodes[node].pods)))
}

func database(replicas, sizeMiB int) spec.Spec {
	s := service("db", replicas, "files")
	s.Stateful, s.Pod.Volumes["files"] = true, spec.Volume{SizeMiB: sizeMiB}
	return s
}

func TestEachUnitGrowsAsItsNodeAllowsAndThePlanSaysHow(t *testing.T) {
	c := newGrowingCluster(t)
	c.apply(database(2, 100))
	kept, replaced := c.podsOn("a"), c.podsOn("b")
	c.says(c.apply(database(2, 200)).Effect.Summary, "grows the volumes of 1 pod in place; replaces 1 pod")
	c.has("a[db.0.files=200 db:2] b[db.1.files=200 db:2]")
	if c.podsOn("a") != kept || c.podsOn("b") == replaced {
		t.Errorf("the pods were %s and %s, and are %s and %s", kept, replaced, c.podsOn("a"), c.podsOn("b"))
	}
	other := database(2, 300)
	other.Pod.Containers[0].Args = []string{"other"}
	c.says(c.apply(other).Effect.Summary, "3; replaces 2 pods")
}

func TestASharedVolumeGrowsUnderItsPods(t *testing.T) {
	c := newGrowingCluster(t)
	c.apply(on("a", service("web", 2, "files")))
	c.apply(service("proxy", 1, "web.files"))
	c.apply(job("task", "web.files"))
	before := c.podsOn("a")
	planned := c.apply(on("a", sized(200, service("web", 2, "files"))))
	c.says(fmt.Sprint(planned.Effect.Summary, planned.Warnings), "grows the volumes of 2 pods in place; nothing restarts[]")
	c.says(c.podsOn("a"), before)
	c.has("a[proxy:1 task:1 web.files=200 web:2 web:2]")

	c.apply(on("a", sized(200, service("web", 0, "files"))))
	before = c.podsOn("a")
	c.apply(on("a", sized(300, service("web", 0, "files"))))
	c.says(c.podsOn("a"), before)
	c.has("a[proxy:1 task:1 web.files=300]")
}

func TestGrowthInPlaceStaysWithinTheNamespacesCap(t *testing.T) {
	c := newGrowingCluster(t)
	c.apply(on("a", database(2, 100)))
	caps := api.CapsChange{Caps: api.Caps{DiskMiB: new(c.View().UseOf(spec.DefaultNamespace).Total.DiskMiB + 150)}}
	must.Do(t, c.Do(func(tx *state.Tx) error { return commands.SetCaps(tx, spec.DefaultNamespace, caps) }))
	c.says(c.apply(on("a", database(2, 150))).Effect.Summary, "grows the volumes of 2 pods in place")
	c.says(c.apply(on("a", database(2, 300))).Effect.Summary, "replaces 2 pods")
	for _, v := range c.View().VolumesOn("a") {
		if v.ReservedMiB() != 150 {
			t.Errorf("%s has been given %d MiB", v.Name, v.ReservedMiB())
		}
	}
}
