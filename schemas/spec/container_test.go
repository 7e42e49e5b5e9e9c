package spec

import (
	"fmt"
	"slices"
	"testing"
)

func TestAnImageMayLeaveOutHalfOfItsUser(t *testing.T) {
	const text = `{"name": "a", "pod": {"containers": [{"name": "c", "image": "i", "resolved": {"image": "i", "digest": "sha256:0",
		"architectures": [], "command": [], "args": ["sh"], "user": %q, "working_dir": "/", "stop_signal": "SIGTERM"}}]}}`
	for user, valid := range map[string]bool{"app:": true, ":staff": true, ":": true, "a:b:c": false, "70000:": false, ":70000": false} {
		if _, faults := Decode(fmt.Appendf(nil, text, user)); (len(faults) == 0) != valid {
			t.Errorf("%q: got %v", user, faults)
		}
	}
}

func TestAnEmptyEntryPointIsNone(t *testing.T) {
	c := Container{Resolved: &Resolved{Command: []string{""}, Args: []string{"sh"}}}
	if got := c.Argv(); !slices.Equal(got, []string{"sh"}) {
		t.Errorf("got %q", got)
	}
}
