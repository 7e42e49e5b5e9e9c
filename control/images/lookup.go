package images

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

const (
	connectTimeout = 10 * time.Second
	lookupTimeout  = 30 * time.Second
)

var acceptedManifests = strings.Join([]string{
	string(types.OCIImageIndex), string(types.DockerManifestList), string(types.OCIManifestSchema1), string(types.DockerManifestSchema2),
}, ",")

var registries http.RoundTripper = httpsOnly{&http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
	TLSHandshakeTimeout: connectTimeout,
	IdleConnTimeout:     time.Minute,
	ForceAttemptHTTP2:   true,
}}

// httpsOnly stops the library from falling back to plain HTTP, as it would for a private address.
type httpsOnly struct{ next http.RoundTripper }

func (t httpsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, errors.New("registries are reached over HTTPS alone")
	}
	return t.next.RoundTrip(request)
}

// Lookup describes an image in its registry, and leaves only PullSecretVersion to the caller.
// The pull secret, which may be empty, is the content of Docker's config.json.
func Lookup(ctx context.Context, image string, pullSecret []byte) (spec.Resolved, error) {
	named, err := parseName(image)
	if err != nil {
		return spec.Resolved{}, err
	}
	user, secret, err := spec.RegistryLogin(pullSecret, reference.Domain(named))
	if err != nil {
		return spec.Resolved{}, api.Errorf(api.Invalid, "%v", err)
	}
	login := authn.Anonymous
	if user != "" {
		login = &authn.Basic{Username: user, Password: secret}
	} else if secret != "" {
		login = authn.FromConfig(authn.AuthConfig{IdentityToken: secret})
	}
	bounded, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	resolved, err := lookup(bounded, named, login)
	if ctx.Err() != nil {
		return spec.Resolved{}, context.Cause(ctx)
	} else if err != nil {
		return spec.Resolved{}, explain(err, named, secret != "")
	}
	resolved.Image, resolved.Repository = image, named.Name()
	return resolved, nil
}

func lookup(ctx context.Context, named reference.Named, login authn.Authenticator) (spec.Resolved, error) {
	registry, err := name.NewRegistry(reference.Domain(named))
	if err != nil {
		return spec.Resolved{}, malformed("%v", err)
	}
	path := reference.Path(named)
	authorized, err := transport.NewWithContext(ctx, registry, login, registries,
		[]string{"repository:" + path + ":" + transport.PullScope})
	if err != nil {
		return spec.Resolved{}, err
	}
	r := repository{"https://" + registry.RegistryStr() + "/v2/" + path, &http.Client{Transport: authorized}, map[digest.Digest][]byte{}}
	var root digest.Digest
	switch version := named.(type) {
	case reference.Digested:
		root = version.Digest()
	case reference.Tagged:
		data, err := r.get(ctx, "/manifests/"+version.Tag(), "")
		if err != nil {
			return spec.Resolved{}, err
		}
		root = digest.FromBytes(data)
		r.read[root] = data
	}
	return source{manifest: r.reader(ctx, "/manifests/"), config: r.reader(ctx, "/blobs/")}.describe(root)
}

// A repository reads each document once.
type repository struct {
	url    string
	client *http.Client
	read   map[digest.Digest][]byte
}

func (r repository) reader(ctx context.Context, folder string) func(digest.Digest) ([]byte, error) {
	return func(id digest.Digest) (data []byte, err error) {
		if id.Validate() != nil {
			return nil, malformed("%.80q is not a digest", id)
		}
		if r.read[id] == nil {
			r.read[id], err = r.get(ctx, folder+id.String(), id)
		}
		return r.read[id], err
	}
}

func (r repository) get(ctx context.Context, path string, id digest.Digest) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", acceptedManifests)
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, &transport.Error{StatusCode: response.StatusCode}
	}
	return readDocument(response.Body, id)
}

// explain gives a failure its class and next step. It never quotes a registry's answer, which could repeat the login.
func explain(err error, named reference.Named, hasLogin bool) error {
	image, host := reference.FamiliarString(named), reference.Domain(named)
	const orPush = "or push the image with zero image push"
	if api.Is(err, api.Invalid) {
		return api.Errorf(api.Invalid, "the image %s cannot be used: %v", image, err)
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		denied := answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden
		switch {
		case answer.StatusCode == http.StatusNotFound:
			return api.Errorf(api.NotFound, "the image %s was not found at %s: check its name and tag, %s", image, host, orPush)
		case denied && hasLogin:
			return api.Errorf(api.Forbidden, "%s denied access to the image %s: check its name, and the login in the pull secret",
				host, image)
		case denied:
			return api.Errorf(api.Forbidden,
				`%s denied access to the image %s, which is private or does not exist: check its name, set "pull_secret", %s`,
				host, image, orPush)
		case answer.StatusCode == http.StatusTooManyRequests:
			return api.Errorf(api.Unavailable, `%s is limiting requests for the image %s: try again later, or log in with "pull_secret"`,
				host, image)
		}
		return api.Errorf(api.Unavailable, "%s answered %d %s for the image %s: try again later",
			host, answer.StatusCode, http.StatusText(answer.StatusCode), image)
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return api.Errorf(api.Unavailable,
			"the certificate of %s is not trusted (%v): add its CA to the roots of control and of every node, or name it in SSL_CERT_FILE",
			host, untrusted.Err)
	}
	cause := "its answer is not that of a registry"
	if errors.Is(err, context.DeadlineExceeded) {
		cause = "it did not answer in time"
	} else if call, ok := errors.AsType[*url.Error](err); ok {
		cause = fmt.Sprintf("%.200s", call.Err)
	}
	return api.Errorf(api.Unavailable, "cannot reach %s to look up the image %s (%s): check the name and the network, %s",
		host, image, cause, orPush)
}
