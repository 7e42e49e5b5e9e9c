package link

import (
	"fmt"
	"testing"
)

func TestSplitReasonLeavesNoPartOfTheLine(t *testing.T) {
	for _, line := range []string{"", "secret", `"; see zero logs`, `a, and last wrote "b"`, "\\\x1b\n"} {
		reason, output := SplitReason(fmt.Sprintf("it exited, and last wrote %q; see zero logs", line))
		if reason != "it exited; see zero logs" || output != line {
			t.Errorf("%q gave %q and %q", line, reason, output)
		}
	}
	if reason, _ := SplitReason(`it exited, and last wrote "cut sho`); reason != "it exited" {
		t.Errorf("a line that was cut short gave %q", reason)
	}
}
