package images

import (
	"cmp"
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

// Lookup describes an image in its registry.
// The pull secret, which may be empty, is the content of Docker's config.json.
func (s *Store) Lookup(ctx context.Context, image string, pullSecret []byte) (spec.Resolved, error) {
	named, err := parseName(image)
	if err != nil {
		return spec.Resolved{}, err
	}
	user, secret, err := spec.RegistryLogin(pullSecret, named.Name())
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
	resolved, err := lookup(bounded, named, login, s.cache)
	if ctx.Err() != nil {
		return spec.Resolved{}, context.Cause(ctx)
	} else if err != nil {
		return spec.Resolved{}, explain(err, named, secret != "")
	}
	resolved.Image, resolved.Repository = image, named.Name()
	return resolved, nil
}

func lookup(ctx context.Context, named reference.Named, login authn.Authenticator, cache documentCache) (spec.Resolved, error) {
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
	r := repository{"https://" + registry.RegistryStr() + "/v2/" + path, &http.Client{Transport: authorized}, cache}
	root, data, err := r.root(ctx, named)
	if err != nil {
		return spec.Resolved{}, err
	}
	manifest := func(id digest.Digest) ([]byte, error) {
		if id == root {
			return data, nil
		}
		return r.document(ctx, "/manifests/", id)
	}
	config := func(id digest.Digest) ([]byte, error) { return r.document(ctx, "/blobs/", id) }
	return source{manifest: manifest, config: config}.describe(root)
}

// A repository reads documents from a registry, or from the cache.
type repository struct {
	url    string
	client *http.Client
	cache  documentCache
}

// root gives the manifest that a name stands for now. Even a cached one needs a HEAD, which shows that the login may read it.
func (r repository) root(ctx context.Context, named reference.Named) (id digest.Digest, data []byte, err error) {
	var version string
	switch named := named.(type) {
	case reference.Digested:
		id, version = named.Digest(), named.Digest().String()
	case reference.Tagged:
		version = named.Tag()
	}
	path := "/manifests/" + version
	response, err := r.request(ctx, http.MethodHead, path)
	if err == nil {
		response.Body.Close()
		current := cmp.Or(id, digest.Digest(response.Header.Get("Docker-Content-Digest")))
		if cached := r.cache.get(r.url, current); cached != nil {
			return current, cached, nil
		}
	}
	// Some registries answer no HEAD, so it is the GET that says what is wrong.
	data, err = r.get(ctx, path, id)
	if err != nil {
		return "", nil, err
	}
	id = cmp.Or(id, digest.FromBytes(data))
	r.cache.put(r.url, id, data)
	return id, data, nil
}

func (r repository) document(ctx context.Context, folder string, id digest.Digest) ([]byte, error) {
	if id.Validate() != nil {
		return nil, malformed("%.80q is not a digest", id)
	}
	if cached := r.cache.get(r.url, id); cached != nil {
		return cached, nil
	}
	data, err := r.get(ctx, folder+id.String(), id)
	if err == nil {
		r.cache.put(r.url, id, data)
	}
	return data, err
}

func (r repository) get(ctx context.Context, path string, id digest.Digest) ([]byte, error) {
	response, err := r.request(ctx, http.MethodGet, path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return readDocument(response.Body, id)
}

// request gives a response only if its status is 200.
func (r repository) request(ctx context.Context, method, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.url+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", acceptedManifests)
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, &transport.Error{StatusCode: response.StatusCode}
	}
	return response, nil
}

func isMissing(err error) bool {
	answer, ok := errors.AsType[*transport.Error](err)
	return ok && answer.StatusCode == http.StatusNotFound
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
		case isMissing(err):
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
	if strings.HasPrefix(err.Error(), "invalid realm") { // the library gives this error no type
		return api.Errorf(api.Unavailable, "%s sends logins to a token service that is plain HTTP or another private IP address, "+
			"which control does not follow: have the registry name it by an https URL with a host name, %s", host, orPush)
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
