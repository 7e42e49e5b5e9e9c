package agones

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/zero/zero/schemas/api"
)

// code is one of gRPC's status codes.
type code int

const (
	invalidArgument   code = 3
	notFound          code = 5
	alreadyExists     code = 6
	resourceExhausted code = 8
	aborted           code = 10
	outOfRange        code = 11
	unimplemented     code = 12
	unavailable       code = 14
)

// httpStatus is the status that Agones' REST gateway gives a code.
func (c code) httpStatus() int {
	switch c {
	case invalidArgument, outOfRange:
		return http.StatusBadRequest
	case notFound:
		return http.StatusNotFound
	case alreadyExists, aborted:
		return http.StatusConflict
	case resourceExhausted:
		return http.StatusTooManyRequests
	case unimplemented:
		return http.StatusNotImplemented
	default:
		return http.StatusServiceUnavailable
	}
}

// refusal is a method's error, and the body of REST's.
type refusal struct {
	Code    code    `json:"code"`
	Message string  `json:"message"`
	Details []empty `json:"details"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(c code, format string, args ...any) error {
	return &refusal{Code: c, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// asRefusal also puts the contract's errors in gRPC's terms.
func asRefusal(err error) *refusal {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused
	}
	refused := &refusal{Code: unavailable, Message: strings.ToValidUTF8(err.Error(), "\uFFFD")}
	switch api.AsError(err).Code {
	case api.Invalid:
		refused.Code = invalidArgument
	case api.NotFound:
		refused.Code = notFound
	case api.Conflict:
		refused.Code = aborted
	case api.TooLarge:
		refused.Code = resourceExhausted
	}
	return refused
}

func refuseAlpha(method string) error {
	return refuse(unimplemented, "%.64s belongs to Agones' alpha player tracking, which Zero does not serve; use a list or a counter",
		method)
}
