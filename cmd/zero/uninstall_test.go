package main

import (
	"strings"
	"testing"

	"github.com/zero/zero/client/cli"
	"github.com/zero/zero/internal/install"
)

func TestUninstallWarnsOfWhatWasRunByHand(t *testing.T) {
	u := &uninstallation{setup: newSetup()}
	if u.control.Dir != install.ControlDir || u.node.Dir != install.NodeDir {
		t.Fatalf("it looks in %s and %s", u.control.Dir, u.node.Dir)
	}
	there := t.TempDir()
	gone := there + "/gone"
	for _, c := range []struct {
		control, node string
		purge         bool
		want          string
	}{{there, gone, true, "store and keys"}, {gone, there, true, "deletes every volume"}, {gone, there, false, "Stop the pods"},
		{gone, gone, false, ""}} {
		u.control.Dir, u.node.Dir, u.purge = c.control, c.node, c.purge
		if got := u.warning(false); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestANodeThatNeverJoinedHasNothingToDrain(t *testing.T) {
	u := &uninstallation{setup: newSetup()}
	u.node.Dir = t.TempDir()
	if err := u.drain(t.Context(), cli.Console{}); err != nil {
		t.Fatal(err)
	}
}
