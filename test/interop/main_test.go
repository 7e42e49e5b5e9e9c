//go:build interop

// Package interop tests Zero with other makers' servers and SDKs. "make test-interop" installs their programs in .build/interop/bin,
// and their npm packages in node_modules.
package interop

import (
	"testing"

	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }
