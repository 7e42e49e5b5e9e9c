//go:build interop

package interop

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// e2bLab is a Zero with the manual's template, and a token for the manual's principal.
type e2bLab struct {
	*lab.Zero
	t           *testing.T
	key, config string
}

func startE2BLab(t *testing.T) e2bLab {
	secret := make([]byte, 20)
	rand.Read(secret)
	l := e2bLab{Zero: lab.Start(t, lab.Options{}), t: t, key: "e2b_" + hex.EncodeToString(secret)}
	l.Push(lab.Packages(t, "bash:lab", "bash"))
	manual := string(must.Get(os.ReadFile(lab.Path(t, "docs/e2b.md"))))
	smaller := strings.NewReplacer("python:3.13", "bash:lab", "2048", "64", "1024", "128", `["box"]`, `["box", "plain"]`)
	for _, block := range regexp.MustCompile("(?s)```json\n(.*?)```").FindAllStringSubmatch(manual, -1) {
		l.Apply(smaller.Replace(block[1]))
	}
	l.Apply(`{"name": "plain", "settings": {"replicas": 0},
		"pod": {"containers": [{"name": "main", "image": "bash:lab", "command": ["sleep", "infinity"], "reaper": true}]}}`)

	var config api.ClientConfig
	must.Do(t, json.Unmarshal(must.Get(os.ReadFile(l.ConfigFile())), &config))
	config.Token = lab.Call(l.Zero, api.CreateToken, client.At(), api.NewToken{Name: "bridge", Principal: "default/e2b"}).Token
	l.config = l.write("bridge.json", string(must.Get(json.Marshal(config))))
	return l
}

func (l e2bLab) write(name, text string) string {
	path := filepath.Join(l.Host.Dir, name)
	must.Do(l.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (l e2bLab) bridge(flags ...string) *lab.Daemon {
	cmd := l.Command(append([]string{"e2b", "box", "plain", "--config", l.config}, flags...)...)
	cmd.Env = append(cmd.Env, "E2B_API_KEY="+l.key)
	bridge := lab.StartDaemon(l.t, cmd, filepath.Join(l.Host.Dir, "e2b-"+rand.Text()+".log"))
	awaitOutput(bridge, "://127.0.0.1:3000")
	return bridge
}

func awaitOutput(program *lab.Daemon, text string) {
	program.Await(func() error {
		if !strings.Contains(program.Output(), text) {
			return errors.New("it has not printed " + text)
		}
		return nil
	})
}

// sdk starts a script of the folder e2b on the lab's host, where the SDK reaches nothing but the bridge.
func (l e2bLab) sdk(script, url string, env ...string) *lab.Daemon {
	cmd := l.Host.Command(nodeProgram(l.t), lab.Path(l.t, "test/interop/e2b/"+script))
	cmd.Env = append(cmd.Env, "E2B_API_KEY="+l.key, "E2B_API_URL="+url, "E2B_SANDBOX_URL="+url, "E2B_DOMAIN=localhost")
	cmd.Env = append(cmd.Env, env...)
	return lab.StartDaemon(l.t, cmd, filepath.Join(l.Host.Dir, script+".log"))
}

func (l e2bLab) passes(script *lab.Daemon) {
	l.t.Helper()
	if script.Wait() != 0 {
		l.t.Fatal(script.Output())
	}
	l.t.Log(script.Output())
}

func (l e2bLab) awaitNothingLeft() {
	l.Eventually(func() error {
		volumes, err := client.Get(l.t.Context(), l.Client, api.ListVolumes, client.At("default"))
		if units := len(l.Units("box")) + len(l.Units("plain")); err == nil && units+len(volumes.Volumes) > 0 {
			err = fmt.Errorf("%d units and %d volumes are left", units, len(volumes.Volumes))
		}
		return err
	})
}

func TestE2BsSDKDrivesRealPods(t *testing.T) {
	t.Parallel()
	l := startE2BLab(t)
	keyless := l.Command("e2b", "box")
	keyless.Env = append(keyless.Env, "E2B_API_KEY=")
	if said, err := keyless.CombinedOutput(); err == nil || !strings.Contains(string(said), "set E2B_API_KEY") {
		t.Errorf("with no key: %v: %s", err, said)
	}
	l.bridge()
	for _, script := range []string{"sandboxes.js", "commands.js", "files.js", "access.js"} {
		l.passes(l.sdk(script, "http://127.0.0.1:3000"))
	}
	l.awaitNothingLeft()
}

// The second bridge has TLS, over which the SDK speaks HTTP/2.
func TestE2BsSandboxesOutliveTheBridgeTheAgentAndControl(t *testing.T) {
	t.Parallel()
	l := startE2BLab(t)
	first := l.bridge()
	l.passes(l.sdk("before-restart.js", "http://127.0.0.1:3000"))
	lab.Signal(t, first.PID(), syscall.SIGKILL)
	first.Wait()

	certificate, key := lab.SelfSigned(time.Now().Add(-time.Hour), time.Now().Add(time.Hour), "localhost")
	chain := l.write("chain.pem", certificate)
	l.bridge("--tls-cert", chain, "--tls-key", l.write("key.pem", key))
	script := l.sdk("after-restart.js", "https://localhost:3000", "NODE_EXTRA_CA_CERTS="+chain)
	sandbox := l.Client.Unit("default", "box", l.Units("box")[0].Key)
	for i, round := range []string{"agent", "control"} {
		awaitOutput(script, "following "+round)
		l.Kill([]lab.Part{lab.Agent, lab.Control}[i])
		l.Eventually(func() error {
			_, err := sandbox.Files("", "").Write(t.Context(), "/tmp/"+round, "", strings.NewReader(""))
			return err
		})
	}
	l.passes(script)
	l.awaitNothingLeft()
}
