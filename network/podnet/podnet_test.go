package podnet

import (
	"net/netip"
	"os"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

// The kernel says "up" once it has started the link's queue. Unlike netlink, this file does not hurry that.
func TestANewLinkIsUpAtOnce(t *testing.T) {
	pod, err := sealed.NewHost()
	must.Do(t, err)
	defer func() { must.Do(t, pod.Close()) }()
	gateway := netip.MustParseAddr("10.64.0.1")
	for i := range 20 {
		must.Do(t, Add(Link{Pod: "pod", Namespace: pod.Proc("ns/net"), Address: gateway.Next(), Gateway: gateway, MTU: 1420}))
		if state, err := os.ReadFile("/sys/class/net/" + Name("pod") + "/operstate"); string(state) != "up\n" {
			t.Fatalf("link %d is %q, %v", i, state, err)
		}
		must.Do(t, Remove("pod"))
	}
}
