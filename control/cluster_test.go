package control_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/client"
	"github.com/zero/zero/control"
	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// testTimeout only ends a test that would otherwise hang.
const testTimeout = time.Minute

// cluster is a running control service, with web:1 pushed.
type cluster struct {
	testing.TB
	ctx    context.Context
	dir    string
	config api.ClientConfig
	client *client.Client
	stop   func()
	// settings take effect at the next start.
	settings control.Config
}

func newCluster(t testing.TB) *cluster {
	must.Do(t, os.Setenv("SSL_CERT_FILE", lab.RegistryCA(t))) // in every test, since Go reads its roots once
	c := &cluster{TB: t, ctx: t.Context(), dir: t.TempDir()}
	c.start()
	c.push("web:1", "first")
	return c
}

func (c *cluster) start() {
	c.Helper()
	ctx, cancel := context.WithCancel(c.ctx)
	ready, ended := make(chan struct{}), make(chan error, 1)
	config := c.settings
	config.Dir, config.Ready = c.dir, func() { close(ready) }
	go func() { ended <- control.Run(ctx, config) }()
	select {
	case <-ready:
	case err := <-ended:
		c.Fatal(err)
	}
	c.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			c.Error(err)
		}
	})
	c.Cleanup(c.stop)
	c.check(json.Unmarshal(must.Get(os.ReadFile(filepath.Join(c.dir, control.ClientFile))), &c.config))
	c.client = must.Get(client.New(c.config))
}

func (c *cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from: %s", part, text)
		}
	}
}

// refused requires an error of a class whose JSON has each of the parts.
func (c *cluster) refused(err error, code api.Code, parts ...string) {
	c.Helper()
	if !api.Is(err, code) {
		c.Fatalf("got %v, want an error of class %s", err, code)
	}
	contains(c, string(must.Get(json.Marshal(api.AsError(err)))), parts...)
}

func failure[T any](_ T, err error) error { return err }

// in names things of the default namespace.
func in(path ...string) client.Target { return client.At(append([]string{"default"}, path...)...) }

func (c *cluster) pushImage(built image.Image) string {
	var archive bytes.Buffer
	c.check(must.Get(image.Build(built)).Write(&archive, image.OCI))
	return must.Get(client.Send[api.Images](c.ctx, c.client, api.PushImage.Endpoint, client.At(), &archive)).Images[0].Digest
}

func (c *cluster) push(name, content string) (digest string) {
	return c.pushImage(image.Image{
		Name: name, Architecture: "amd64", Config: image.Config{Entrypoint: []string{"/serve"}, User: "101"},
		Layers: []image.Layer{{"/serve": {Text: content}}},
	})
}

// workload is a spec of one container. Its fields are JSON members to add at each level.
type workload struct{ name, top, pod, container, settings string }

func (w workload) String() string {
	more := func(members string) string {
		if members == "" {
			return ""
		}
		return ", " + members
	}
	return fmt.Sprintf(`{"name": %q, "pod": {"containers": [{"name": "main", "image": "web:1"%s}]%s}, "settings": {%s}%s}`,
		w.named(), more(w.container), more(w.pod), w.settings, more(w.top))
}

func (w workload) named() string { return cmp.Or(w.name, "web") }

func (c *cluster) planText(name, text string) (api.Plan, error) {
	return client.Send[api.Plan](c.ctx, c.client, api.PlanWorkload.Endpoint, in(name), strings.NewReader(text))
}

func (c *cluster) plan(w workload) (api.Plan, error) { return c.planText(w.named(), w.String()) }

func (c *cluster) apply(plan api.Plan) (api.Applied, error) {
	return client.Call(c.ctx, c.client, api.ApplyWorkload, in(plan.Spec.Name), plan.Apply())
}

func (c *cluster) deploy(w workload) api.Applied { return must.Get(c.apply(must.Get(c.plan(w)))) }

func (c *cluster) get(name string) api.Workload {
	return must.Get(client.Get(c.ctx, c.client, api.GetWorkload, in(name)))
}

func (c *cluster) units(name string) []api.Unit {
	return must.Get(client.Get(c.ctx, c.client, api.ListUnits, in(name))).Units
}

func (c *cluster) setSecret(name, value string) api.Secret {
	return must.Get(client.Call(c.ctx, c.client, api.PutSecret, in(name), api.SecretValue{Value: []byte(value)}))
}

func (c *cluster) deleteSecret(name, version string) error {
	return failure(client.Get(c.ctx, c.client, api.DeleteSecret, in(name).With("version", version)))
}

// poll follows a workload by long polls alone, so it also shows that they miss nothing.
func (c *cluster) poll(name string, done func(api.Workload, error) bool) api.Workload {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.ctx, 25*time.Second) // less than a poll that ends by itself
	defer cancel()
	for last := (api.Workload{}); ; {
		w, err := client.Get(ctx, c.client, api.GetWorkload, in(name).With("after", last.Version))
		if done(w, err) {
			return w
		}
		if err != nil {
			c.Fatalf("%v, at %+v", err, last.Status)
		}
		last = w
	}
}

func (c *cluster) await(name string, state api.WorkloadState) api.Status {
	c.Helper()
	return c.poll(name, func(w api.Workload, _ error) bool { return w.Status.State == state }).Status
}

func (c *cluster) remove(name string) {
	c.Helper()
	must.Get(client.Get(c.ctx, c.client, api.DeleteWorkload, in(name)))
	c.poll(name, func(_ api.Workload, err error) bool { return api.Is(err, api.NotFound) })
}
