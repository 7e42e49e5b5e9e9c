package images

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/errdefs"
)

// emptyRegistry has nothing. With an error, that is all that a manifest's look-up gets.
type emptyRegistry struct{ err error }

func (r emptyRegistry) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.err != nil && strings.Contains(request.URL.Path, "/manifests/") {
		return nil, r.err
	}
	return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody, Request: request}, nil
}

func TestAFailedLookUpNamesItsCause(t *testing.T) {
	for registry, want := range map[emptyRegistry]error{{errStalled}: errStalled, {}: errdefs.ErrNotFound} {
		source := place{hosts: docker.ConfigureDefaultRegistries(docker.WithClient(&http.Client{Transport: registry}))}
		_, _, err := source.resolver(new(Progress)).Resolve(t.Context(), "registry.invalid/web@sha256:"+strings.Repeat("0", 64))
		if !errors.Is(err, want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
}
