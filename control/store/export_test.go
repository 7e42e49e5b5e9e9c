package store

import (
	"testing"
)

// SetMigrations makes this release one of a later format, until the test ends.
func SetMigrations(t *testing.T, later ...Migration) {
	released := migrations
	migrations = later
	t.Cleanup(func() { migrations = released })
}
