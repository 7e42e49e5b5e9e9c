// Package seeded gives property tests the same cases on every run. -rapid.seed and -rapid.checks explore others.
package seeded

import (
	"flag"
	"os"
	"strconv"
	"testing"
)

// Main is the TestMain of a package that uses rapid. A state machine takes so many steps a check, on average.
func Main(m *testing.M, checks, steps int) {
	for name, value := range map[string]string{"seed": "1", "nofailfile": "true", "checks": strconv.Itoa(checks),
		"steps": strconv.Itoa(steps)} {
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}
