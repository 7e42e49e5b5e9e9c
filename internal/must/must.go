// Package must ends a test at an error that the test is not about.
package must

import "errors"

// T is the part of *testing.T that Do needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Do fails the test if any of the errors is not nil.
func Do(t T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

// Succeed panics at an error. It is for where no test is at hand.
func Succeed(err error) {
	if err != nil {
		panic(err)
	}
}

// Get returns the value, and panics if there is an error.
func Get[V any](value V, err error) V {
	Succeed(err)
	return value
}
