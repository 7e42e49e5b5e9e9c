package images

import (
	"cmp"
	"context"
	"errors"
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
func (s *Store) Lookup(ctx context.Context, image string, pullSecret []byte) (resolved spec.Resolved, err error) {
	named, err := parseName(image)
	if err != nil {
		return resolved, err
	}
	version := strings.TrimPrefix(named.String(), named.Name())
	err = s.Mirrors.Try(named.Name(), pullSecret, func(repository string, pullSecret []byte) (err error) {
		resolved, err = s.lookupAt(ctx, repository+version, pullSecret)
		return err
	})
	if err != nil {
		return spec.Resolved{}, err
	}
	resolved.Image, resolved.Repository = image, named.Name()
	return resolved, nil
}

// lookupAt asks the one registry that the name holds.
func (s *Store) lookupAt(ctx context.Context, image string, pullSecret []byte) (spec.Resolved, error) {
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
	return resolved, nil
}

func lookup(ctx context.Context, named reference.Named, login authn.Authenticator, cache documentCache) (spec.Resolved, error) {
	registry, err := name.NewRegistry(reference.Domain(named))
	if err != nil {
		return spec.Resolved{}, malformed("%v", err)
	}
	path := reference.Path(named)
	r := repository{url: "https://" + registry.RegistryStr() + "/v2/" + path, cache: cache}
	if err := r.logIn(ctx, registry, login, []string{"repository:" + path + ":" + transport.PullScope}); err != nil {
		return spec.Resolved{}, err
	}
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
	// token is set where the client does not add it by itself.
	token string
	cache documentCache
}

// logIn follows the registry's challenge. The library refuses a token service at a private IP address, so that no registry
// can point control at another machine. One on another port of the registry's own address is followed here.
func (r *repository) logIn(ctx context.Context, registry name.Registry, login authn.Authenticator, scopes []string) error {
	authorized, refusal := transport.NewWithContext(ctx, registry, login, registries, scopes)
	if !isRefusedRealm(refusal) {
		r.client = &http.Client{Transport: authorized}
		return refusal
	}
	challenge, err := transport.Ping(ctx, registry, registries)
	if err != nil {
		return err
	}
	realm, err := url.Parse(challenge.Parameters["realm"])
	if err != nil || realm.Hostname() != (&url.URL{Host: registry.RegistryStr()}).Hostname() {
		return refusal
	}
	service, err := name.NewRegistry(realm.Host)
	if err != nil {
		return refusal
	}
	granted, err := transport.Exchange(ctx, service, login, registries, scopes, challenge)
	if err == nil {
		r.client, r.token = &http.Client{Transport: registries}, cmp.Or(granted.AccessToken, granted.Token)
	}
	return err
}

// isRefusedRealm goes by the text, since the library gives this error no type.
func isRefusedRealm(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "invalid realm")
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
	if r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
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
