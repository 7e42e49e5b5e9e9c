package mirrors

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
)

func TestMirrorsAreAskedInOrderEachWithItsOwnLogin(t *testing.T) {
	t.Setenv(Variable, "https://one.test/, two.test:5000/hub,ghcr.io=three.test")
	secret := []byte(`{"auths": {"docker.io": {"auth": "YTpi"}, "two.test:5000": {"auth": "Yzpk"}}}`)
	refused := errors.New("refused")
	var asked []string
	err := must.Get(FromEnvironment()).Try("docker.io/library/web", secret, func(repository string, login []byte) error {
		asked = append(asked, fmt.Sprint(repository, " ", login != nil))
		return refused
	})
	if got := strings.Join(asked,
		", "); got != "one.test/library/web false, two.test:5000/hub/library/web true, docker.io/library/web true" {
		t.Errorf("it asked %s", got)
	}
	if !errors.Is(err, refused) || !strings.Contains(err.Error(), "the mirror one.test failed too") {
		t.Errorf("got %v", err)
	}
}

func TestABadMirrorIsRefusedWithItsCause(t *testing.T) {
	for entry, cause := range map[string]string{
		"http://cache.test": "HTTPS alone", "me:hunter2@cache.test": "no login", "cache": "a dot or a port", "ghcr.io=": "not a mirror",
		"ghcr.io/team=cache.test": "not a mirror", "cache.test/A": "not a mirror", "cache.test\nX=y": "not a mirror", "": "not a mirror",
	} {
		if _, err := Parse([]string{entry}); err == nil || !strings.Contains(err.Error(), cause) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", entry, err)
		}
	}
}
