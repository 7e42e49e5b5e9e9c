package events_test

import (
	"errors"
	"testing"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/test/memcontrol"
)

func TestExpiryBearsALogWhoseFirstCommitFailed(t *testing.T) {
	c := memcontrol.New(t, engine.Config{})
	c.Store.Fail = func() error { return errors.New("the disk is full") }
	if err := c.Do(func(tx *state.Tx) error {
		tx.UpdateLog("default", "web", func(*record.Log) {})
		return nil
	}); !engine.IsStoreError(err) {
		t.Fatalf("the commit gave %v", err)
	}
	c.Store.Fail = nil
	c.Advance(engine.RetryDelay)
	if wake := c.Engine.Wake(); !wake.IsZero() {
		t.Fatalf("control still has work, at %v", wake)
	}
}
