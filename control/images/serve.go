package images

import (
	"cmp"
	"net/http"
	"os"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/opencontainers/go-digest"
)

// Handler is a read-only registry under /v2/, in which each image is a repository named by the hex
// digits of its root digest. A repository serves its own image's blobs alone, to callers that allowed accepts.
// Fetch lists those blobs, and has the chance to add them first.
func (s *Store) Handler(allowed func(r *http.Request, root string) bool, fetch func(root string) (blobs []string, _ error)) http.Handler {
	serve := func(manifestsOnly bool) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			root := digest.NewDigestFromEncoded(digest.SHA256, r.PathValue("root"))
			if root.Validate() != nil || !allowed(r, root.String()) {
				writeError(w, http.StatusForbidden, transport.DeniedErrorCode, "the caller has no pod that uses this image")
				return
			}
			blobs, err := fetch(root.String())
			if err != nil {
				writeError(w, http.StatusServiceUnavailable, transport.UnavailableErrorCode,
					"control cannot fetch the image from its store: "+err.Error())
				return
			}
			s.blobs.limitedTo(blobs).serve(w, r, root, manifestsOnly)
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v2/{$}", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("GET /v2/{root}/manifests/{digest}", serve(true))
	mux.Handle("GET /v2/{root}/blobs/{digest}", serve(false))
	return mux
}

func (d blobDir) serve(w http.ResponseWriter, r *http.Request, root digest.Digest, manifestsOnly bool) {
	id := digest.Digest(r.PathValue("digest"))
	parts := map[digest.Digest]part{}
	if err := d.addParts(root, parts, 0); err != nil {
		writeError(w, http.StatusInternalServerError, transport.UnknownErrorCode,
			"control cannot read the image: "+err.Error()+"; push it again")
		return
	}
	part, found := parts[id]
	if !found || manifestsOnly && part.mediaType == "" {
		writeError(w, http.StatusNotFound, transport.BlobUnknownErrorCode, "control does not hold this: push the image again")
		return
	}
	file, err := os.Open(d.path(id))
	if err != nil {
		writeError(w, http.StatusInternalServerError, transport.UnknownErrorCode, err.Error())
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", cmp.Or(part.mediaType, "application/octet-stream"))
	w.Header().Set("Docker-Content-Digest", id.String())
	http.ServeContent(w, r, "", time.Time{}, file)
}

// writeError answers in the error format of registries, which containerd reads.
func writeError(w http.ResponseWriter, status int, code transport.ErrorCode, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, map[string][]transport.Diagnostic{"errors": {{Code: code, Message: message}}}) // the caller may have left
}
