package images

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"

	"github.com/zero/zero/schemas/spec"
)

// Source says where to get an image.
type Source struct {
	// repository is a host and a name, such as docker.io/library/nginx.
	repository string
	digest     string
	hosts      docker.RegistryHosts
}

var registries = &http.Client{Transport: docker.DefaultHTTPTransport(nil)}

// FromRegistry is an image at a registry, over HTTPS. The login is a pull secret's content, or nil.
func FromRegistry(repository, digest string, login []byte) Source {
	_, path, _ := strings.Cut(repository, "/")
	authorizer := docker.NewDockerAuthorizer(docker.WithAuthClient(registries),
		docker.WithAuthCreds(func(host string) (string, string, error) {
			return spec.RegistryLogin(login, host+"/"+path)
		}))
	return Source{repository, digest, docker.ConfigureDefaultRegistries(docker.WithClient(registries), docker.WithAuthorizer(authorizer))}
}

// FromControl is a pushed image. The client shows the node's certificate.
func FromControl(client *http.Client, controlURL, digest string) Source {
	_, name, _ := strings.Cut(digest, ":")
	return Source{"zero.invalid/" + name, digest, func(string) ([]docker.RegistryHost, error) {
		control, err := url.Parse(controlURL)
		if err != nil {
			return nil, err
		}
		return []docker.RegistryHost{{
			Client: client, Scheme: control.Scheme, Host: control.Host, Path: "/v2",
			Capabilities: docker.HostCapabilityPull | docker.HostCapabilityResolve,
		}}, nil
	}}
}
