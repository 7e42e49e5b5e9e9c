package restic

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"strings"
	"sync"
)

// maxTries is how often one request may fail for a passing cause. restic alone would go on for up to 15 minutes, and not say why.
const maxTries = 5

// CauseHeader takes the place of a refusal's body in an answer to HEAD, which has none.
const CauseHeader = "Zero-Cause"

// gate keeps the machine's other users from a repository, and ends a run that the repository keeps refusing.
type gate struct {
	next   http.Handler
	secret string
	fail   context.CancelCauseFunc

	mu       sync.Mutex
	failures map[string]int
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, given, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(given), []byte(g.secret)) != 1 {
		http.Error(w, "this is for one run of restic", http.StatusUnauthorized)
		return
	}
	r.Header.Del("Authorization")
	request, answer := r.Method+r.URL.Path, &watchedAnswer{ResponseWriter: w}
	g.next.ServeHTTP(answer, r)

	g.mu.Lock()
	defer g.mu.Unlock()
	if !answer.failed() || r.Context().Err() != nil {
		delete(g.failures, request)
		return
	}
	g.failures[request]++
	cause := cmp.Or(string(answer.cause), w.Header().Get(CauseHeader), "the repository answered "+http.StatusText(answer.status))
	cause = strings.TrimSpace(strings.ToValidUTF8(cause, "\uFFFD"))
	if answer.status != http.StatusBadGateway || g.failures[request] >= maxTries {
		g.fail(errors.New(cause))
	}
}

// watchedAnswer keeps the start of a refusal.
type watchedAnswer struct {
	http.ResponseWriter
	status int
	cause  []byte
}

// failed leaves out the refusal of a removal. restic tries one after an upload has failed, and goes on whatever the answer.
func (a *watchedAnswer) failed() bool {
	return a.status >= 400 && a.status != http.StatusNotFound && a.status != http.StatusMethodNotAllowed
}

func (a *watchedAnswer) WriteHeader(status int) {
	a.status = status
	a.ResponseWriter.WriteHeader(status)
}

func (a *watchedAnswer) Write(data []byte) (int, error) {
	const maxCauseBytes = 600
	if a.failed() {
		a.cause = append(a.cause, data[:min(len(data), maxCauseBytes-len(a.cause))]...)
	}
	return a.ResponseWriter.Write(data)
}
