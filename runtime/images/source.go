package images

import (
	"crypto/sha256"
	"net/http"
	"net/url"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"

	"github.com/zero/zero/schemas/mirrors"
	"github.com/zero/zero/schemas/spec"
)

// Source says where to get an image.
type Source struct {
	digest string
	// origin is the same for sources that ask one repository with one login.
	origin [sha256.Size]byte
	// public means that any namespace could get it there.
	public bool
	// try calls pull for each place that may have the image, until one has.
	try func(pull func(place) error) error
}

// A place is one repository, such as docker.io/library/nginx, and how to reach it.
type place struct {
	repository string
	hosts      docker.RegistryHosts
}

var registries = &http.Client{Transport: docker.DefaultHTTPTransport(nil)}

// FromRegistry is an image at a registry or its mirrors, over HTTPS. The login is a pull secret's content, or nil.
func FromRegistry(mirrors mirrors.Mirrors, repository, digest string, login []byte) Source {
	origin := sha256.Sum256(append([]byte(repository+" "), login...))
	return Source{digest, origin, len(login) == 0, func(pull func(place) error) error {
		return mirrors.Try(repository, login, func(repository string, login []byte) error { return pull(atRegistry(repository, login)) })
	}}
}

func atRegistry(repository string, login []byte) place {
	_, path, _ := strings.Cut(repository, "/")
	authorizer := docker.NewDockerAuthorizer(docker.WithAuthClient(registries),
		docker.WithAuthCreds(func(host string) (string, string, error) {
			return spec.RegistryLogin(login, host+"/"+path)
		}))
	return place{repository, docker.ConfigureDefaultRegistries(docker.WithClient(registries), docker.WithAuthorizer(authorizer))}
}

// FromControl is a pushed image. The client shows the node's certificate.
func FromControl(client *http.Client, controlURL, digest string) Source {
	_, name, _ := strings.Cut(digest, ":")
	control := place{"zero.invalid/" + name, func(string) ([]docker.RegistryHost, error) {
		parsed, err := url.Parse(controlURL)
		if err != nil {
			return nil, err
		}
		return []docker.RegistryHost{{
			Client: client, Scheme: parsed.Scheme, Host: parsed.Host, Path: "/v2",
			Capabilities: docker.HostCapabilityPull | docker.HostCapabilityResolve,
		}}, nil
	}}
	return Source{digest: digest, try: func(pull func(place) error) error { return pull(control) }}
}
