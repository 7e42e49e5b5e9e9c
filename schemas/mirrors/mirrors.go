// Package mirrors says where to ask for an image before its own registry. Control and nodes ask in the same order.
package mirrors

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/distribution/reference"

	"github.com/zero/zero/schemas/spec"
)

// Variable holds the mirrors of a process, with commas between them.
const Variable = "ZERO_REGISTRY_MIRRORS"

const dockerHub = "docker.io"

// Mirrors lists, by a registry's host, each HOST[/PATH] under which its repositories are found too.
type Mirrors map[string][]string

// FromEnvironment reads Variable.
func FromEnvironment() (Mirrors, error) {
	mirrors, err := Parse(strings.FieldsFunc(os.Getenv(Variable), func(r rune) bool { return r == ',' }))
	if err != nil {
		return nil, fmt.Errorf("$%s: %w", Variable, err)
	}
	return mirrors, nil
}

// Parse reads mirrors of the form [REGISTRY=]HOST[/PATH]. The registry defaults to Docker Hub.
func Parse(entries []string) (Mirrors, error) {
	mirrors := Mirrors{}
	for _, entry := range entries {
		registry, mirror, named := strings.Cut(strings.TrimSpace(entry), "=")
		if !named {
			registry, mirror = dockerHub, registry
		}
		mirror = strings.TrimSuffix(strings.TrimPrefix(mirror, "https://"), "/")
		switch {
		case strings.HasPrefix(mirror, "http://"):
			return nil, errors.New("a mirror is reached over HTTPS alone: give it a certificate, and trust its CA with --trust-ca")
		case strings.Contains(mirror, "@"):
			return nil, errors.New("a mirror's address holds no login: put that in the pull secret, under the mirror's host")
		case !isRepositoryPrefix(mirror) || !isRepositoryPrefix(registry) || strings.Contains(registry, "/"):
			return nil, fmt.Errorf("%.200q is not a mirror: write [REGISTRY=]HOST[/PATH], with a dot or a port in each host, "+
				"such as mirror.example.com or ghcr.io=mirror.example.com/ghcr", entry)
		}
		mirrors[registry] = append(mirrors[registry], mirror)
	}
	return mirrors, nil
}

func isRepositoryPrefix(prefix string) bool {
	_, err := reference.ParseNamed(prefix + "/team/app")
	return err == nil
}

// Try calls use with a repository's name at each mirror, and then with its own, until one call succeeds.
// A mirror gets the pull secret only if that has a login for the mirror itself. The error is the registry's, with the mirrors' after it.
func (m Mirrors) Try(repository string, pullSecret []byte, use func(repository string, pullSecret []byte) error) error {
	registry, path, _ := strings.Cut(repository, "/")
	var failures string
	for _, mirror := range m[registry] {
		mirrored, login := mirror+"/"+path, pullSecret
		if _, _, err := spec.RegistryLogin(login, mirrored); err != nil {
			login = nil
		}
		err := use(mirrored, login)
		if err == nil {
			return nil
		}
		failures += fmt.Sprintf(" (the mirror %s failed too: %v)", mirror, err)
	}
	if err := use(repository, pullSecret); err != nil {
		return fmt.Errorf("%w%s", err, failures)
	}
	return nil
}
