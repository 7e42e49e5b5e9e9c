package ingress

import (
	"errors"
	"syscall"

	"github.com/zero/zero/schemas/api"
)

// failure is why a request got a 502.
type failure int

const (
	refusedByPod failure = iota
	unreachablePod
	closedByPod
	notHTTP1
	notHTTP2
)

// FailureCauses name Counts.Failures. Their order and number must stay, since a proxy may be older than its agent.
var FailureCauses = [...]api.FailureCause{
	refusedByPod: api.FailureRefused, unreachablePod: api.FailureUnreachable, closedByPod: api.FailureClosed,
	notHTTP1: api.FailureBadAnswer, notHTTP2: api.FailureH2C,
}

func failureOf(err error, h2c bool) failure {
	dial, unsent := errors.AsType[dialError](err)
	_, unanswered := errors.AsType[unansweredError](err)
	switch {
	case unsent && errors.Is(dial.error, syscall.ECONNREFUSED):
		return refusedByPod
	case unsent:
		return unreachablePod
	case unanswered:
		return closedByPod
	case h2c:
		return notHTTP2
	}
	return notHTTP1
}
