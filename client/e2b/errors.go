package e2b

import (
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
)

// The classes of error that the SDKs tell apart, beyond those of Zero's API.
const (
	denied     api.Code = "denied" // the caller's credentials, where api.Unauthorized is about the bridge's
	notServed  api.Code = "not_served"
	notRunning api.Code = "not_running"
	exists     api.Code = "exists"
	timedOut   api.Code = "timed_out"
	diskFull   api.Code = "disk_full"
)

// classify gives an error's status in the REST API and its code in the Connect protocol, with its message.
func classify(err error) (status int, code, message string) {
	classed := api.AsError(err)
	status, code, message = classed.Code.HTTPStatus(), "internal", classed.Message
	switch classed.Code {
	case denied:
		status, code = http.StatusUnauthorized, "unauthenticated"
	case notServed:
		status, code = http.StatusNotImplemented, "unimplemented"
	case notRunning:
		status, code = http.StatusBadGateway, "unavailable"
	case exists:
		status, code = http.StatusConflict, "already_exists"
	case timedOut:
		status, code = http.StatusGatewayTimeout, "deadline_exceeded"
	case diskFull:
		status, code = http.StatusInsufficientStorage, "failed_precondition"
	case api.Unauthorized:
		status, message = http.StatusInternalServerError, "Zero refuses the token of zero e2b: "+message
	case api.Invalid, api.TooLarge:
		code = "invalid_argument"
	case api.Forbidden:
		code = "permission_denied"
	case api.NotFound:
		code = "not_found"
	case api.Conflict: // the SDKs take 409 for "already paused"
		status, code = http.StatusUnprocessableEntity, "failed_precondition"
	case api.Exhausted, api.RateLimited:
		code = "resource_exhausted"
	case api.Unavailable: // the SDKs take the code unavailable for the sandbox's end
		code = "aborted"
	}
	return status, code, message
}

// restError is the body of a refusal.
type restError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func asRESTError(err error) *restError {
	status, _, message := classify(err)
	return &restError{status, message}
}

func refuse(w http.ResponseWriter, err error) {
	refusal := asRESTError(err)
	answer(w, refusal.Code, refusal)
}

func answer[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body, jsontext.AllowInvalidUTF8(true)) // the caller has gone
}

// unserved refuses something by name, with what to do instead.
func unserved(name, advice string) error {
	if advice != "" {
		advice = "; " + advice
	}
	return api.Errorf(notServed, "zero e2b does not serve %.200s%s", name, advice)
}

func unservedRoute(r *http.Request) error { return unserved(r.Method+" "+r.URL.Path, "") }
