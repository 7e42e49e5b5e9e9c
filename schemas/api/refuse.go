package api

import (
	"net/http"

	"github.com/go-json-experiment/json"
)

// Refuse answers a request with an error.
func Refuse(w http.ResponseWriter, err error) {
	refusal := AsError(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Code.HTTPStatus())
	_ = json.MarshalWrite(w, ErrorBody{Error: refusal}) // fails only if the caller has gone
}
