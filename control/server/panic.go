package server

import (
	"errors"
	"log/slog"
	"net/http"
	"runtime/debug"
)

// logPanic is deferred by every handler. net/http would report the panic in its ErrorLog, which control shows only when debugging.
func logPanic(route string) {
	cause := recover()
	if cause == nil {
		return
	}
	if err, _ := cause.(error); !errors.Is(err, http.ErrAbortHandler) {
		slog.Error("a handler has panicked", "route", route, "cause", cause, "stack", string(debug.Stack()))
	}
	panic(http.ErrAbortHandler) // a part of the answer may have been sent
}
