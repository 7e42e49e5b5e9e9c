package link

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

func TestControlAdmitsItsNeighboursAlone(t *testing.T) {
	control := Release{"v5", 4, 5}
	for protocol, want := range map[int]string{3: "too old", 4: "<nil>", 5: "<nil>", 6: "<nil>", 7: "too new"} {
		agent := ReleaseOf(Release{fmt.Sprint("v", protocol), protocol - 1, protocol}.Query())
		if got := fmt.Sprint(control.Admits(agent)); !strings.Contains(got, want) {
			t.Errorf("protocol %d: got %s, want %s", protocol, got, want)
		}
	}
	if got := ReleaseOf(url.Values{"newest": {"x"}}); got != (Release{"", 1, 1}) {
		t.Errorf("an agent that names nothing is %+v", got)
	}
}

func TestThisReleaseSpeaksTheLastOnesProtocol(t *testing.T) {
	if err := ThisRelease("this").Admits(Release{"last", 1, max(Protocol-1, 1)}); err != nil {
		t.Fatal(err)
	}
}
