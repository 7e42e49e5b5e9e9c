package control_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/backup"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

// during is the cluster of a fuzz target, reporting to one of its cases.
func (c *cluster) during(t *testing.T) *cluster {
	other := *c
	other.TB = t
	return &other
}

func FuzzBackup(f *testing.F) {
	c := newCluster(f)
	c.setSecret("db", "x")
	whole, vault := c.backUp(), must.Get(auth.OpenVault(must.Get(os.ReadFile(filepath.Join(c.dir, "secrets.key")))))
	taken := must.Get(backup.Check(bytes.NewReader(whole), vault))
	f.Add(uint16(520), []byte("{"), uint16(0))
	f.Add(uint16(1700), []byte("\x00"), uint16(2000))
	f.Fuzz(func(t *testing.T, at uint16, patch []byte, cut uint16) {
		changed := slices.Clone(whole)
		copy(changed[int(at)%len(changed):], patch)
		changed = changed[:len(changed)-int(cut)%len(changed)]
		manifest, err := backup.Check(bytes.NewReader(changed), vault)
		if err == nil && (!manifest.TakenAt.Equal(taken.TakenAt) || entries(changed) != entries(whole)) {
			t.Fatal("a backup with other content is taken")
		}
	})
}

// entries gives the names and contents in an archive.
func entries(archive []byte) string {
	var text strings.Builder
	for in := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := in.Next()
		if err != nil {
			return text.String()
		}
		text.WriteString(header.Name)
		_, _ = io.Copy(&text, in)
	}
}

// say opens a session for one message, and reports whether control has taken it in rather than hang up.
func (c *cluster) say(node *agent, message io.Reader) (taken bool) {
	conn := must.Get(node.client.Dial(c.ctx, link.SessionPath))
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(link.MaxMessageBytes)
	ctx, ended := context.WithTimeout(c.ctx, testTimeout)
	defer ended()
	go func() {
		defer ended()
		for err := error(nil); err == nil; {
			_, _, err = conn.Read(ctx)
		}
	}()
	out, err := conn.Writer(ctx, websocket.MessageText)
	if err == nil {
		_, err = io.Copy(out, message)
	}
	taken = err == nil && out.Close() == nil && conn.Ping(ctx) == nil
	equal(c, "control has stalled", errors.Is(ctx.Err(), context.DeadlineExceeded), false)
	return taken
}

// Whatever a node reports, control goes on answering, and the pod of another node is as it was.
func FuzzReport(f *testing.F) {
	shared := newCluster(f)
	calm, wild := shared.addNode("a", "role", "calm"), shared.addNode("b", "role", "wild")
	shared.deploy(workload{settings: `"nodes": {"role": "calm"}`})
	shared.deploy(workload{name: "wild", settings: `"nodes": {"role": "wild"}`, pod: `"policy": {}`})
	shared.await("web", api.WorkloadReady)
	other := calm.await(1)[0].Pod
	wild.await(1)
	wild.disconnect()
	f.Add(`{"host": {"architecture": "amd64", "memory_mib": 4096, "max_pods": 9}, "storage": {},
		"network": {"applied": 7, "public_key": "x", "endpoint": "192.0.2.1:1"},
		"pods": [{"pod": "OWN", "phase": "running", "ready": true, "revision": 1, "address": "10.208.4.2",
		"containers": [{"name": "main", "last_exit": {"code": 1}}],
		"life": {"busy": true, "taken": 1, "answered": 1, "draining": "idle",
		"events": [{"number": 1, "type": "unit.released", "data": {"generation": 1}}]}}]}`)
	f.Add(`{"pods": [{"pod": "OTHER", "phase": "failed", "exit_code": 1}, {"pod": "OWN", "phase": "succeeded", "revision": -1}, ` +
		`{"unit": "default/web/0"}]}`)
	f.Fuzz(func(t *testing.T, report string) {
		c, own := shared.during(t), ""
		if units := c.units("wild"); len(units) > 0 {
			own = units[0].Pod
		}
		c.say(wild, strings.NewReader(strings.NewReplacer("OWN", own, "OTHER", other).Replace(report)))
		c.get("wild")
		c.node("b")
		must.Get(client.Get(c.ctx, c.client, api.ListEvents, in("wild").With("limit", "1")))
		now := c.units("web")[0]
		equal(t, "the other node's pod", now.Pod+" "+string(now.State), other+" ready")
	})
}

// endlessSpaces is white space without end.
type endlessSpaces struct{}

func (endlessSpaces) Read(buffer []byte) (int, error) {
	return copy(buffer, bytes.Repeat([]byte{' '}, len(buffer))), nil
}

func TestAReportThatIsTooLargeOrDeepEndsOnlyItsSession(t *testing.T) {
	c := newCluster(t)
	calm, wild := c.addNode("a"), c.addNode("b")
	wild.disconnect()
	equal(t, "an endless report is taken", c.say(wild, endlessSpaces{}), false)
	equal(t, "a deep one", c.say(wild, strings.NewReader(`{"later":`+strings.Repeat("[", 1e6)+strings.Repeat("]", 1e6)+"}")), false)
	equal(t, "an empty one", c.say(wild, strings.NewReader("{}")), true)
	calm.settle()
}
