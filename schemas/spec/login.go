package spec

import (
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/strict"
)

type dockerConfigFile struct {
	Auths       map[string]dockerLogin `json:"auths"`
	CredsStore  string                 `json:"credsStore"`
	CredHelpers map[string]string      `json:"credHelpers"`
}

type dockerLogin struct {
	Auth          string `json:"auth"`
	Username      string `json:"username"`
	Password      string `json:"password"`
	IdentityToken string `json:"identitytoken"`
}

const loginForm = `{"auths": {"HOST": {"username": "…", "password": "…"}}}`

// RegistryLogin finds the login for a repository, HOST/PATH, in the content of Docker's config.json.
// An identity token comes with an empty user, as containerd expects, and no
// content means no login. Errors never quote the content.
func RegistryLogin(dockerConfig []byte, repository string) (user, secret string, err error) {
	if len(dockerConfig) == 0 {
		return "", "", nil
	}
	var config dockerConfigFile
	text, err := strict.Text(dockerConfig)
	if err != nil || json.Unmarshal(text, &config, json.MatchCaseInsensitiveNames(true)) != nil {
		return "", "", errors.New("the pull secret is not in the form of Docker's config.json: " + loginForm)
	}
	registry := registryOf(repository)
	for _, key := range append(loginKeys(repository), sortedKeys(config.Auths)...) {
		if login := config.Auths[key]; registryOf(key) == registry && login != (dockerLogin{}) {
			return login.credentials(registry)
		}
	}
	if config.CredsStore != "" || len(config.CredHelpers) > 0 {
		return "", "", fmt.Errorf("the pull secret leaves the login for %s to a credential helper, which Zero does not run; "+
			"store the login itself: %s", registry, loginForm)
	}
	return "", "", fmt.Errorf("the pull secret has no login for %s; store one as %s", registry, loginForm)
}

// loginKeys lists a repository and each path above it, since Podman keeps a login for each namespace of a registry.
func loginKeys(repository string) (keys []string) {
	host, name, _ := strings.Cut(repository, "/")
	for ; name != "" && name != "." && name != "/"; name = path.Dir(name) {
		keys = append(keys, registryOf(host)+"/"+name)
	}
	return append(keys, host, registryOf(host), "https://"+host)
}

func (l dockerLogin) credentials(registry string) (user, secret string, err error) {
	switch {
	case l.IdentityToken != "":
		return "", l.IdentityToken, nil
	case l.Auth != "":
		pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(l.Auth, "=\r\n"))
		user, secret, ok := strings.Cut(string(pair), ":")
		if err != nil || !ok {
			return "", "", fmt.Errorf(`the pull secret's "auth" for %s is not USER:PASSWORD in base64`, registry)
		}
		return user, secret, nil
	case l.Username == "" || l.Password == "":
		return "", "", fmt.Errorf("the pull secret's login for %s needs both a username and a password", registry)
	}
	return l.Username, l.Password, nil
}

// registryOf reduces a host, or a URL as older clients wrote it, to the registry's one name.
func registryOf(key string) string {
	key = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(key), "https://"), "http://")
	host, _, _ := strings.Cut(key, "/")
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		return "docker.io"
	}
	return host
}
