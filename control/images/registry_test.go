package images

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"

	"github.com/zero/zero/internal/image"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestContainerdPullsWhatIsAllowed(t *testing.T) {
	s := newStore(t)
	web := ok(image.Build(sample("web", "amd64"), sample("web", "arm64")))
	other := ok(image.Build(sample("other", "amd64")))
	var blobs []string
	for _, built := range []*image.Built{web, other} {
		blobs = append(blobs, blobsOf(ok(push(s, ok(ok(built.Files(image.OCI)).Tar()), ""))[0])...)
	}
	server := httptest.NewServer(s.Handler(func(_ *http.Request, root string) bool { return root == web.Root.Digest.String() },
		func(string) ([]string, error) { return blobs, nil }))
	defer server.Close()

	hosts := docker.ConfigureDefaultRegistries(docker.WithPlainHTTP(docker.MatchLocalhost))
	resolver := docker.NewResolver(docker.ResolverOptions{Hosts: hosts})
	name, root, err := resolver.Resolve(t.Context(), server.Listener.Addr().String()+"/"+web.Root.Digest.Encoded()+"@"+
		web.Root.Digest.String())
	if err != nil || !reflect.DeepEqual(root, web.Root) {
		t.Fatalf("resolved %+v, %v; want %+v", root, err, web.Root)
	}
	for _, blob := range web.Blobs {
		body := ok(ok(resolver.Fetcher(t.Context(), name)).Fetch(t.Context(), blob.Descriptor))
		if got := ok(io.ReadAll(body)); !bytes.Equal(got, blob.Content) {
			t.Errorf("%s: got %.80q", blob.Digest, got)
		}
		body.Close()
	}

	own, foreign := "/v2/"+web.Root.Digest.Encoded(), other.Blobs[1].Digest.String()
	for request, want := range map[string]int{
		"GET /v2/":                                                     http.StatusOK,
		"GET " + own + "/blobs/" + foreign:                             http.StatusNotFound,
		"GET " + own + "/blobs/..%2F..%2Fstaging":                      http.StatusNotFound,
		"GET " + own + "/manifests/" + web.Blobs[0].Digest.String():    http.StatusNotFound,
		"GET /v2/" + other.Root.Digest.Encoded() + "/blobs/" + foreign: http.StatusForbidden,
		"PUT " + own + "/manifests/" + web.Root.Digest.String():        http.StatusMethodNotAllowed,
	} {
		method, path, _ := strings.Cut(request, " ")
		response := ok(http.DefaultClient.Do(ok(http.NewRequest(method, server.URL+path, nil))))
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%s: got %d, want %d", request, response.StatusCode, want)
		}
	}
}

func TestLookup(t *testing.T) {
	t.Setenv("SSL_CERT_FILE", lab.RegistryCA(t))
	registry := lab.StartRegistry(t, nil)
	login := registry.PullSecret()
	single, singleRoot := registry.Push(sample("team/web:latest", "arm64"))
	multi, multiRoot := registry.Push(sample("team/web:2", "amd64"), sample("team/web:2", "arm64"))
	repository := registry.Address + "/team/web"

	for written, root := range map[string]string{single: singleRoot, repository: singleRoot, multi: multiRoot,
		single + "@" + multiRoot: multiRoot} {
		want := sampleResolved(root, "arm64")
		want.Image, want.Repository = written, repository
		if root == multiRoot {
			want.Architectures = []string{"amd64", "arm64"}
		}
		if got, err := newStore(t).Lookup(t.Context(), written, login); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}

	machine := t.TempDir()
	if err := os.WriteFile(machine+"/config.json", login, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("DOCKER_CONFIG", machine)
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request went out in plain HTTP") }))
	defer plain.Close()
	closed := httptest.NewServer(nil)
	closed.Close()
	for _, c := range []struct {
		image string
		login []byte
		code  api.Code
		words string
	}{
		{repository + ":3", login, api.NotFound, "was not found"},
		{single, nil, api.Forbidden, `set "pull_secret"`},
		{single, bytes.ReplaceAll(login, []byte(registry.Password), []byte("wrong")), api.Forbidden, "the login in the pull secret"},
		{single, []byte("password"), api.Invalid, "config.json"},
		{untrusted.Listener.Addr().String() + "/web", nil, api.Unavailable, "--trust-ca"},
		{plain.Listener.Addr().String() + "/web", nil, api.Unavailable, "HTTP response to HTTPS"},
		{closed.Listener.Addr().String() + "/web", nil, api.Unavailable, "connection refused"},
	} {
		_, err := newStore(t).Lookup(t.Context(), c.image, c.login)
		wantError(t, err, c.code, c.words)
	}
}

// pretend answers in place of every registry, with no socket.
type pretend http.HandlerFunc

func (p pretend) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	p(recorder, request)
	response := recorder.Result()
	response.Request = request
	return response, request.Context().Err()
}

func (p pretend) install(t *testing.T) {
	real := registries
	registries = httpsOnly{p}
	t.Cleanup(func() { registries = real })
}

func TestShortNamesGoToDockerHubWithAToken(t *testing.T) {
	built := ok(image.Build(sample("web", "amd64"), sample("web", "arm64"), sample("web", "unknown")))
	documents := map[string][]byte{"latest": built.Blobs[len(built.Blobs)-1].Content}
	for _, blob := range built.Blobs {
		documents[blob.Digest.String()] = blob.Content
	}
	documents["latest"] = bytes.ReplaceAll(documents["latest"], []byte(`"unknown","os":"linux"`), []byte(`"unknown","os":"unknown"`))
	fetched := 0
	pretend(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Host == "auth.example.test" && r.FormValue("scope") == "repository:library/web:pull":
			ok(io.WriteString(w, `{"token": "granted"}`))
		case r.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://auth.example.test/token",service="hub"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.String(), "https://index.docker.io/v2/library/web/"):
			if r.Method == http.MethodGet {
				fetched++
			}
			ok(w.Write(documents[r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]]))
		}
	}).install(t)

	got, err := newStore(t).Lookup(t.Context(), "web", nil)
	if err != nil || got.Repository != "docker.io/library/web" || strings.Join(got.Architectures, " ") != "amd64 arm64" || fetched != 5 {
		t.Errorf("got %+v, %v after %d requests", got, err, fetched)
	}
	documents[built.Root.Digest.String()] = documents["latest"]
	_, err = newStore(t).Lookup(t.Context(), "web@"+built.Root.Digest.String(), nil)
	wantError(t, err, api.Invalid, "does not match its digest")
}

func TestLookupEndsWithItsCaller(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	pretend(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}).install(t)
	if _, err := newStore(t).Lookup(ctx, "example.test/web", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAKnownImageCostsNoPull(t *testing.T) {
	t.Setenv("SSL_CERT_FILE", lab.RegistryCA(t))
	registry, dir := lab.StartRegistry(t, nil), t.TempDir()
	hub := lab.StartHub(t, registry)
	name := hub.Address + "/team/web:1"
	// Each lookup opens the store anew, as after a restart of control.
	check := func(what, image, root string, pulls int64) {
		t.Helper()
		got, err := must.Get(Open(dir)).Lookup(t.Context(), image, hub.PullSecret())
		if spent := hub.Pulls.Swap(0); err != nil || got.Digest != root || spent != pulls {
			t.Errorf("%s: got %s for %d pulls, want %s for %d; %v", what, got.Digest, spent, root, pulls, err)
		}
	}
	_, first := registry.Push(sample("team/web:1", "amd64"), sample("team/web:1", "arm64"))
	check("the index and its two images", name, first, 3)
	check("the same tag", name, first, 0)
	check("its digest", name+"@"+first, first, 0)
	_, err := must.Get(Open(dir)).Lookup(t.Context(), name+"@"+first, nil)
	wantError(t, err, api.Forbidden, "denied access")

	_, second := registry.Push(sample("team/web:1", "s390x"))
	check("a tag that has moved", name, second, 1)
	cache := must.Get(Open(dir)).cache
	for _, entry := range must.Get(os.ReadDir(string(cache))) {
		must.Do(t, os.Truncate(filepath.Join(string(cache), entry.Name()), 10))
	}
	check("a damaged cache", name, second, 1)
	must.Do(t, cache.expire(time.Now().Add(cacheLifetime/2)))
	check("a mended cache", name, second, 0)
	must.Do(t, cache.expire(time.Now().Add(2*cacheLifetime)))
	check("an expired cache", name, second, 1)
}

func TestARefusedTokenServiceIsNamed(t *testing.T) {
	pretend(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="https://127.0.0.2:5001/token"`)
		w.WriteHeader(http.StatusUnauthorized)
	}).install(t)
	_, err := newStore(t).Lookup(t.Context(), "127.0.0.1:5000/web", nil)
	wantError(t, err, api.Unavailable, "token service")
}
