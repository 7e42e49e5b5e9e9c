package control_test

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func program(name, architecture, content string) image.Image {
	return image.Image{
		Name: name, Architecture: architecture, Config: image.Config{Entrypoint: []string{"/serve"}},
		Layers: []image.Layer{{"/serve": {Text: content}}},
	}
}

func (c *cluster) pushBuiltTo(namespace string, built *image.Built) (api.Image, error) {
	var archive bytes.Buffer
	c.check(built.Write(&archive, image.OCI))
	pushed, err := client.Send[api.Images](c.ctx, c.client, api.PushNamespaceImage.Endpoint, client.At(namespace), &archive)
	if err != nil {
		return api.Image{}, err
	}
	return pushed.Images[0], nil
}

func (c *cluster) pushTo(namespace, name, content string) (api.Image, error) {
	return c.pushBuiltTo(namespace, must.Get(image.Build(program(name, "amd64", content))))
}

func (c *cluster) planImage(namespace, name string) (api.Plan, error) {
	text := strings.Replace(workload{}.String(), "web:1", name, 1)
	return client.Send[api.Plan](c.ctx, c.client, api.PlanWorkload.Endpoint, client.At(namespace, "web"), strings.NewReader(text))
}

func (c *cluster) digestOf(namespace, name string) string {
	return must.Get(c.planImage(namespace, name)).Spec.Pod.Containers[0].Resolved.Digest
}

func (c *cluster) deleteImage(namespace, name string) error {
	return failure(client.Get(c.ctx, c.client, api.DeleteNamespaceImage, client.At(namespace).With("name", name)))
}

func (c *cluster) blobCount() int { return len(must.Get(filepath.Glob(c.dir + "/images/v1/sha256/*"))) }

// privateName has a host at which nothing listens, so that a look-up fails at once.
const privateName = "127.0.0.1:1/ledger"

func TestANamespacesImagesAreItsAlone(t *testing.T) {
	c := newCluster(t)
	c.addNamespace("shop")
	c.addNamespace("rival")
	shop, rival := c.withRole(api.Deployer, "shop"), c.withRole(api.Deployer, "rival")
	common := c.digestOf("default", "web:1")
	absent := must.Get(image.Build(program("", "amd64", "shop's"))).Root.Digest.String()
	attempts := func() string {
		edited := must.Get(rival.planImage("rival", "web:1"))
		edited.Spec.Pod.Containers[0].Resolved.Digest = absent
		errs := []error{
			failure(rival.planImage("rival", privateName+":1")), failure(rival.planImage("rival", privateName+"@"+absent)),
			failure(client.Call(c.ctx, rival.client, api.ApplyWorkload, client.At("rival", "web"), edited.Apply())),
			rival.deleteImage("rival", privateName+":1"),
		}
		equal(t, "attempts that succeed", slices.Contains(errs, nil), false)
		return fmt.Sprint(errs)
	}
	before := attempts()
	own := must.Get(shop.pushTo("shop", privateName+":1", "shop's"))
	equal(t, "the image", own.Namespace+" "+own.Digest, "shop "+absent)
	equal(t, "the rival's refusals, once the image exists", attempts(), before)
	equal(t, "by its digest", shop.digestOf("shop", privateName+"@"+own.Digest), own.Digest)

	// A namespace's name hides the cluster's, there alone.
	theirs := must.Get(rival.pushTo("rival", privateName+":1", "rival's"))
	hiding := must.Get(rival.pushTo("rival", "web:1", "rival's web"))
	c.stop()
	c.start()
	equal(t, "the shop's", shop.digestOf("shop", privateName+":1"), own.Digest)
	equal(t, "the rival's", rival.digestOf("rival", privateName+":1"), theirs.Digest)
	equal(t, "web:1 in the shop", shop.digestOf("shop", "web:1"), common)
	equal(t, "web:1 at the rival", rival.digestOf("rival", "web:1"), hiding.Digest)
	c.check(rival.deleteImage("rival", "web:1"))
	equal(t, "web:1 at the rival again", rival.digestOf("rival", "web:1"), common)
	c.refused(rival.deleteImage("rival", "web:1"), api.NotFound, "is the cluster's")

	// Two owners of one digest do not share its fate.
	start := must.Get(c.changes("", "")).Cursor
	must.Get(shop.pushTo("shop", "ledger:2", "shop's"))
	must.Get(rival.pushTo("rival", "copy:1", "shop's"))
	c.check(rival.deleteImage("rival", "copy:1"))
	c.push("common:2", "second")
	seen := asJSON(must.Get(client.Get(c.ctx, rival.client, api.ListNamespaceImages, client.At("rival")))) +
		asJSON(must.Get(client.Get(c.ctx, rival.client, api.ListImages, client.At()))) + asJSON(must.Get(rival.changes(start, "")))
	contains(t, seen, theirs.Digest, common, `"kind":"image","namespace":"rival","name":"copy:1"`, `"kind":"image","name":"common:2"`)
	equal(t, "sight of the shop's", strings.Contains(seen, "shop") || strings.Contains(seen, own.Digest), false)

	backup, key := c.backUp(), filepath.Join(c.dir, "secrets.key")
	held := c.blobCount()
	c.stop()
	c.dir, c.settings.KeyFile = t.TempDir(), key
	c.check(c.restore(backup, control.Config{Dir: c.dir, KeyFile: key}))
	c.start()
	equal(t, "blobs after a restore", c.blobCount(), held)
	equal(t, "the shop's after a restore", c.digestOf("shop", "ledger:2"), own.Digest)
}

func TestAnIndexReachesOnlyTheBlobsThatItsOwnerPushed(t *testing.T) {
	c := newCluster(t)
	node := c.addNode("a")
	c.addNamespace("shop")
	private := must.Get(image.Build(program("ledger:1", "amd64", "shop's")))
	must.Get(c.pushBuiltTo("shop", private))
	// As docker save writes it: the index lists two architectures, and the archive holds one.
	partial := must.Get(image.Build(program("web:2", "amd64", "shop's"), program("", "arm64", "other")))
	partial.Blobs = partial.Blobs[len(private.Blobs):]
	pushed := must.Get(c.pushBuiltTo("default", partial))
	equal(t, "architectures", fmt.Sprint(pushed.Architectures), "[arm64]")

	plan := must.Get(c.planImage("default", "web:2"))
	plan.Spec.Pod.Containers[0].Resolved.Architectures = []string{"amd64"}
	must.Get(c.apply(plan))
	node.await(1)
	equal(t, "its index", node.pull(pushed.Digest), http.StatusOK)
	for _, blob := range private.Blobs {
		path := "/v2/" + partial.Root.Digest.Encoded() + "/blobs/" + blob.Digest.String()
		response := must.Get(node.client.HTTP().Get(node.client.URL() + path))
		response.Body.Close()
		equal(t, "the shop's "+blob.MediaType, response.StatusCode, http.StatusNotFound)
	}
	held := c.blobCount()
	c.check(c.deleteImage("shop", "ledger:1"))
	equal(t, "blobs removed", held-c.blobCount(), len(private.Blobs))
}

func TestImagesCountTowardTheCapOnDisk(t *testing.T) {
	c := newCluster(t)
	c.addNamespace("shop")
	c.setCaps("shop", api.Caps{DiskMiB: new(5)})
	held, twoMiB := c.blobCount(), func(letter string) string { return strings.Repeat(letter, 2<<20) }
	first := must.Get(c.pushTo("shop", "app:1", twoMiB("a")))
	must.Get(c.pushBuiltTo("shop", must.Get(image.Build(program("", "amd64", twoMiB("a")).With("more:1", image.Layer{"/more": {}})))))
	equal(t, "with a layer in common", c.use("shop").DiskMiB, 3)
	c.check(c.deleteImage("shop", "more:1"))

	must.Get(c.pushTo("shop", "app:1", twoMiB("b")))
	equal(t, "kept for saved plans", c.digestOf("shop", "app@"+first.Digest), first.Digest)
	must.Get(c.pushTo("shop", "other:1", twoMiB("c"))) // and that one makes way
	c.refused(failure(c.pushTo("shop", "third:1", twoMiB("d"))), api.Conflict, "cap of 5 MiB of disk")
	c.refused(failure(c.pushTo("shop", "huge:1", strings.Repeat("e", 40<<20))), api.TooLarge, "cap of 5 MiB of disk")
	equal(t, "blobs", c.blobCount(), held+2*3)
	c.stop()
	c.start()
	equal(t, "after a restart", c.use("shop").DiskMiB, 5)

	must.Get(c.pushTo("shop", "app:1", "small"))
	remove := func() error { return failure(client.Get(c.ctx, c.client, api.DeleteNamespace, client.At("shop"))) }
	c.refused(remove(), api.Conflict, "has images")
	c.check(c.deleteImage("shop", "app:1"))
	c.check(c.deleteImage("shop", "other:1"))
	c.check(remove())
	c.refused(failure(c.pushTo("shop", "app:1", "small")), api.NotFound, "no namespace")
	c.addNamespace("shop")
	equal(t, "in a new namespace of that name", c.use("shop").DiskMiB, 0)
}
