package control_test

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

func TestControlStartsReadsAndDeletesOnAFullDisk(t *testing.T) {
	c := &cluster{TB: t, ctx: t.Context(), dir: t.TempDir()}
	c.check(unix.Mount("small", c.dir, "tmpfs", 0, "size=24m"))
	t.Cleanup(func() { c.check(unix.Unmount(c.dir, 0)) })
	fill := func() {
		err := os.WriteFile(filepath.Join(c.dir, rand.Text()), make([]byte, 24<<20), 0o600)
		contains(t, err.Error(), "no space")
	}
	c.start()
	c.push("web:1", "first")
	c.addNode("a")
	c.deploy(workload{})
	c.await("web", api.WorkloadReady)
	c.setSecret("old", "x")

	fill()
	large := api.SecretValue{Value: []byte(strings.Repeat("x", 1<<20))}
	c.remove("web")
	fill()
	c.refused(failure(client.Call(c.ctx, c.client, api.PutSecret, in("large"), large)), api.Unavailable, "full")
	c.stop()

	fill()
	c.start()
	equal(t, "secrets", len(must.Get(client.Get(c.ctx, c.client, api.ListSecrets, in())).Secrets), 1)
	fill()
	c.check(c.deleteSecret("old", "1"))
}
