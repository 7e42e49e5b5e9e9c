package control_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab"
)

func TestDebugChecksItsNodeAndImage(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.deploy(workload{})
	node.await(1)
	unit := func() client.Target { return in("web", c.units("web")[0].Key) }
	refused := func(target client.Target, code api.Code, part string) {
		t.Helper()
		c.refused(failure(c.client.OpenStream(c.ctx, api.UnitDebug, target)), code, part)
	}
	refused(unit(), api.Conflict, "the agent of the node a is too old for zero debug")

	node.disconnect()
	node.query = "?" + link.ThisRelease("new").Query().Encode()
	node.connect()
	node.settle()
	refused(unit().With("container", "other"), api.Invalid, "no container")
	refused(unit().With("command", "a\x00"), api.Invalid, "NUL")
	refused(unit().With("pull_secret", "login"), api.Invalid, "without an image")
	refused(unit().With("image", "Not A Name"), api.Invalid, "not an image name")
	refused(unit().With("image", "web:1").With("pull_secret", "login"), api.NotFound, "no secret")
	c.pushImage(image.Image{Name: "foreign:1", Architecture: "arm64", Layers: []image.Layer{{"/sh": {Text: "tools"}}}})
	refused(unit().With("image", "foreign:1"), api.Invalid, "is built for arm64")

	tools, target := c.push("tools:1", "tools"), unit().With("image", "tools:1")
	awaitPull := func(want int) {
		lab.Eventually(t, func() error {
			if got := node.pull(tools); got != want {
				return fmt.Errorf("the node's pull gets %d, not %d", got, want)
			}
			return nil
		})
	}
	awaitPull(http.StatusForbidden)
	var calling sync.WaitGroup
	defer calling.Wait()
	ctx, hangUp := context.WithCancel(c.ctx)
	defer hangUp()
	calling.Go(func() { _, _ = c.client.OpenStream(ctx, api.UnitDebug, target) }) // the node does not answer
	awaitPull(http.StatusOK)
	hangUp()
	awaitPull(http.StatusForbidden)
}
