package e2b

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

const (
	searchesPerSecond = 20
	maxUploadFiles    = 10_000
)

// serveSignedURL finds the sandbox that has signed a URL. One that an SDK makes from E2B_SANDBOX_URL does not name it.
func (b *Bridge) serveSignedURL(w http.ResponseWriter, r *http.Request) error {
	refusal := api.Errorf(denied, "this needs the signature of a sandbox, which has not expired")
	if !r.URL.Query().Has("signature") {
		return refusal
	}
	if !b.searches.Allow() {
		return api.Errorf(api.RateLimited, "zero e2b takes %d signed URLs a second that name no sandbox in their host", searchesPerSecond)
	}
	all, err := b.sandboxes(r.Context(), b.Templates, nil)
	if err != nil { // the caller is still unknown, and is told nothing of the cluster
		return api.Errorf(api.Unavailable, "zero e2b cannot list its sandboxes; try again")
	}
	for _, found := range all {
		if s := (sandbox{b, found.Template, found.ID}); s.hasSigned(r, time.Now()) {
			return s.transfer(w, r)
		}
	}
	return refusal
}

func (s sandbox) transfer(w http.ResponseWriter, r *http.Request) error {
	files := s.unit().Files("", r.URL.Query().Get("username"))
	switch r.Method {
	case http.MethodGet:
		return s.explain(r.Context(), download(files, w, r))
	case http.MethodPost:
		return s.explain(r.Context(), upload(files, w, r))
	}
	return unservedRoute(r)
}

func download(files client.Files, w http.ResponseWriter, r *http.Request) error {
	name := r.URL.Query().Get("path")
	content, err := files.Read(r.Context(), name)
	if err != nil {
		return err
	}
	defer content.Close()
	// A browser must not run a sandbox's file as a page of the bridge's.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler) // so that the caller does not take a part for the whole
	}
	return nil
}

type writtenFile struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Path string `json:"path"`
}

func upload(files client.Files, w http.ResponseWriter, r *http.Request) error {
	var written []writtenFile
	err := eachUpload(r, func(name string, content io.Reader) error {
		file, err := write(r.Context(), files, name, content)
		written = append(written, writtenFile{file.Name, "file", file.Path})
		return err
	})
	if err == nil {
		answer(w, http.StatusOK, written)
	}
	return err
}

// formEscape matches what a form makes of some characters. Senders do not escape the escapes, so it may also stand for itself.
var formEscape = regexp.MustCompile(`%22|%[01][0-9A-F]|\\`)

// eachUpload visits the files of a request: its whole body, or each part of a form.
func eachUpload(r *http.Request, visit func(name string, content io.Reader) error) error {
	for header := range r.Header {
		if strings.HasPrefix(header, "X-Metadata-") {
			return unserved("a file's metadata", "")
		}
	}
	var body io.Reader = r.Body
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		unpacked, err := gzip.NewReader(body)
		if err != nil {
			return badUpload(err)
		}
		body = unpacked
	default:
		return unserved("the content encoding "+encoding, "use gzip, or none")
	}
	name := r.URL.Query().Get("path")
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // all but a form is a file's bytes
	if mediaType != "multipart/form-data" {
		return visit(name, body)
	}
	form := multipart.NewReader(body, parameters["boundary"])
	for range maxUploadFiles + 1 {
		part, err := form.NextRawPart()
		if err == io.EOF { // a form that is cut short gives an error that wraps it
			return nil
		} else if err != nil {
			return badUpload(err)
		}
		if part.FormName() != "file" {
			continue
		}
		header := part.Header.Get("Content-Disposition")
		_, disposition, _ := mime.ParseMediaType(header) // FileName would leave out the folder
		if name == "" && formEscape.MatchString(header) {
			return api.Errorf(api.Invalid, "the name %.200q is ambiguous in a write of several files, which escapes quotes, backslashes "+
				"and control characters; write that file alone, with files.write(path, data), which keeps its name",
				disposition["filename"])
		}
		if err := visit(cmp.Or(name, disposition["filename"]), part); err != nil {
			return err
		}
	}
	return api.Errorf(api.TooLarge, "an upload has %d parts at most", maxUploadFiles)
}

func badUpload(cause error) error {
	return api.Errorf(api.Invalid, "the upload cannot be read: %.200v", cause)
}

// watchedReader notes its failure, which the client of Zero's API would blame on control.
type watchedReader struct {
	reader io.Reader
	failed atomic.Pointer[error]
}

func (r *watchedReader) Read(buffer []byte) (int, error) {
	n, err := r.reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		r.failed.Store(&err)
	}
	return n, err
}

func write(ctx context.Context, files client.Files, name string, content io.Reader) (api.FileEntry, error) {
	watched := &watchedReader{reader: content}
	file, err := files.Write(ctx, name, "", watched)
	if failed := watched.failed.Load(); err != nil && failed != nil {
		return file, badUpload(*failed)
	}
	if api.Is(err, api.Conflict) && strings.Contains(err.Error(), "no space left") {
		return file, api.Errorf(diskFull, "%v", err)
	}
	return file, err
}
