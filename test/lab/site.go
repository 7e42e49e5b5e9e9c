package lab

import (
	"net/http"

	"github.com/zero/zero/internal/image"
)

// Site is site:lab: Busybox with test/lab/site as its entry point.
func Site(t T) image.Image {
	t.Helper()
	site := Busybox(t).With("site:lab", image.Layer{"/site": {From: Path(t, ".build/site"), Mode: 0o755}})
	site.Config.Entrypoint, site.Config.Cmd = []string{"/site"}, nil
	return site
}

// SiteAnswer is what a Site says of itself and of a request, at any path that has no other use.
type SiteAnswer struct {
	Workload, Key, Host, URI string
	Header                   http.Header
	BodyBytes                int64
}
