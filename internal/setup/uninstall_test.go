package setup

import (
	"fmt"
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
	if err := u.drain(t.Context(), cli.Dialog{}); err != nil {
		t.Fatal(err)
	}
}

func TestUninstallRefusesFlagsThatItWouldIgnore(t *testing.T) {
	for args, want := range map[string]string{
		"--confirm host": "goes with --purge", "--no-drain --timeout 1m": "leave one", "--purge --confirm host --timeout 1m": "<nil>",
	} {
		u, flags := new(uninstallation), uninstallCommand().Flags()
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		u.purge, u.noDrain = flags.Changed("purge"), flags.Changed("no-drain")
		if got := fmt.Sprint(u.checkFlags(flags)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", args, got)
		}
	}
}
