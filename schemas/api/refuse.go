package api

import (
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Refuse answers a request with an error.
func Refuse(w http.ResponseWriter, err error) {
	refusal := AsError(err)
	switch refusal.Code {
	case Unauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case Unavailable, Exhausted, RateLimited:
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/json")
	body, _ := json.Marshal(ErrorBody{Error: refusal}, jsontext.AllowInvalidUTF8(true)) // a message may quote any bytes
	body = append(body, '\n')
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(refusal.Code.HTTPStatus())
	_, _ = w.Write(body) // the caller has gone
}
