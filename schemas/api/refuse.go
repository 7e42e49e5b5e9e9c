package api

import (
	"net/http"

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
	w.WriteHeader(refusal.Code.HTTPStatus())
	// A message may quote any bytes. So this fails only if the caller has gone.
	_ = json.MarshalEncode(jsontext.NewEncoder(w, jsontext.AllowInvalidUTF8(true)), ErrorBody{Error: refusal})
}
