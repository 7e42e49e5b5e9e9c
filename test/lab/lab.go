// Package lab runs real Zeros, registries and images for tests and the benchmark, each on a sealed
// host. It needs what "make build debian" leaves in bin/ and .build/, and a seal around it:
//
//	func TestMain(m *testing.M) { sealed.Main(m) }
//
//	func TestWeb(t *testing.T) {
//		z := lab.Start(t, lab.Options{})
//		z.Push(lab.Nginx(t))
//		z.Apply(`{"name": "web", "pod": {"containers": [{"name": "web", "image": "nginx:lab"}]}}`)
//		units := z.WaitState("web", api.WorkloadReady)
//		…
//	}
package lab

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/zero/zero/test/lab/sealed"
)

// Timeout is how long the lab waits for anything. It is only ever spent on a failure.
const Timeout = 90 * time.Second

// T is the part of *testing.T that the lab needs. Fatalf does not return.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	Context() context.Context
}

// Path finds a file by its path from the top of the repository, which must hold the working directory.
func Path(t T, name string) string {
	t.Helper()
	dir, err := os.Getwd()
	must.Do(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run this in the repository, after make build debian released", err)
	}
	return path
}

// Program is the zero under test: bin/zero, or the one in the folder that ZERO_TEST_BIN names.
// The variable is for seeing that a new test fails on an earlier build.
func Program(t T) string {
	t.Helper()
	if dir := os.Getenv("ZERO_TEST_BIN"); dir != "" {
		return filepath.Join(dir, "zero")
	}
	return Path(t, "bin/zero")
}

// NewHost makes a host that goes when the test ends.
func NewHost(t T) *sealed.Host {
	t.Helper()
	host, err := sealed.NewHost()
	must.Do(t, err)
	t.Cleanup(func() { must.Do(t, host.Close()) })
	return host
}

// Eventually calls check until it returns nil, and fails with its last error. It is for what sends no event.
func Eventually(t T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) || t.Context().Err() != nil {
			t.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(pause)
	}
}
