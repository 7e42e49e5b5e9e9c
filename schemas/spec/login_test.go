package spec

import (
	"strings"
	"testing"
)

func TestRegistryLogin(t *testing.T) {
	for _, test := range []struct{ config, host, login, says string }{
		{config: ``, host: "r.test", login: " "},
		{config: `{"auths": {"r.test:5000": {"auth": "bWU6YTpi"}, "r.test": {"auth": "eDp5"}}}`, host: "r.test:5000", login: "me a:b"},
		{config: "\ufeff" + `{"auths": {"https://index.docker.io/v1/": {"username": "me", "password": "hunter2"}}}`,
			host: "registry-1.docker.io", login: "me hunter2"},
		{config: `{"auths": {"r.test": {"auth": "bWU6", "identitytoken": "hunter2"}}}`, host: "r.test", login: " hunter2"},
		{config: `{"auths": {"r.test": {"username": "me", "password": "hunter2"}}}`, host: "r.test.example",
			says: "no login for r.test.example"},
		{config: `{"auths": {"r.test": {}}, "credsStore": "desktop"}`, host: "r.test", says: "credential helper"},
		{config: `{"auths": {"r.test": {"auth": "hunter2"}}}`, host: "r.test", says: "base64"},
		{config: `{"auths": {"r.test": {"auth": "eDp5"}, "r.test/a": {"auth": "YTph"}, "r.test/b": {"auth": "Yjpi"}}}`,
			host: "r.test/b/web", login: "b b"},
		{config: `{"auths": {"r.test": {"auth": "eDp5"}, "r.test/a": {"auth": "YTph"}}}`, host: "r.test/ab/web", login: "x y"},
		{config: `{"auths": {"docker.io/a": {"auth": "YTph"}, "docker.io/b": {"auth": "Yjpi"}}}`,
			host: "registry-1.docker.io/b/web", login: "b b"},
		{config: `{"auths": "hunter2"}`, host: "r.test", says: "config.json"},
	} {
		user, secret, err := RegistryLogin([]byte(test.config), test.host)
		switch {
		case test.says == "" && (err != nil || user+" "+secret != test.login):
			t.Errorf("%s: got %q, %q, %v", test.config, user, secret, err)
		case test.says != "" && (err == nil || !strings.Contains(err.Error(), test.says) || strings.Contains(err.Error(), "hunter2")):
			t.Errorf("%s: got %v", test.config, err)
		}
	}
}
