// Package api holds the routes of Zero's HTTP API and the shapes that they carry.
package api

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/zero/zero/schemas/strict"
)

// Code classes an error by what the caller should do.
type Code string

// The classes of error.
const (
	Invalid      Code = "invalid"      // correct the request
	Unauthorized Code = "unauthorized" // get a valid token
	Forbidden    Code = "forbidden"    // the caller may not do this
	NotFound     Code = "not_found"    // name something that exists
	Conflict     Code = "conflict"     // read the current state, then decide again
	Changed      Code = "changed"      // If-Match names another version: read the current state, then decide again
	Gone         Code = "gone"         // read the current state, and go on from there
	Exhausted    Code = "exhausted"    // wait for a unit to be free
	RateLimited  Code = "rate_limited" // wait, and send it again: nothing was done
	TooLarge     Code = "too_large"    // send less
	Unavailable  Code = "unavailable"  // try again later
	Internal     Code = "internal"     // report it
)

// HTTPStatus is the status that carries the class.
func (c Code) HTTPStatus() int {
	switch c {
	case Invalid:
		return http.StatusBadRequest
	case Unauthorized:
		return http.StatusUnauthorized
	case Forbidden:
		return http.StatusForbidden
	case NotFound:
		return http.StatusNotFound
	case Conflict:
		return http.StatusConflict
	case Changed:
		return http.StatusPreconditionFailed
	case Gone:
		return http.StatusGone
	case Exhausted, RateLimited:
		return http.StatusTooManyRequests
	case TooLarge:
		return http.StatusRequestEntityTooLarge
	case Unavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}

// Error says why a call failed.
type Error struct {
	// Code is stable: programs may act on it.
	Code Code `json:"code"`
	// Message gives the cause and the next step.
	Message string `json:"message"`
	// Details lists every fault of the document that was sent.
	Details []strict.Fault `json:"details"`
}

// ErrorBody is the body of every answer that is not a success.
type ErrorBody struct {
	Error *Error `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an error of a class.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError finds the classed error in a chain. Any other error is Internal.
func AsError(err error) *Error {
	if classed, ok := errors.AsType[*Error](err); ok {
		return classed
	}
	return &Error{Code: Internal, Message: err.Error()}
}

// Is reports whether err is of a class.
func Is(err error, code Code) bool { return err != nil && AsError(err).Code == code }

// InvalidField is InvalidDocument for one fault.
func InvalidField(field, rule, message string, allowed ...string) error {
	return InvalidDocument([]strict.Fault{{Field: field, Rule: rule, Message: message, Allowed: allowed}})
}
