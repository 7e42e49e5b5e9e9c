package reports_test

import (
	"encoding/base64"
	"net/netip"
	"testing"

	"github.com/zero/zero/control/engine"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/memcontrol"
)

func TestAMeshAddressThatWouldHarmOtherNodesIsNotPassedOn(t *testing.T) {
	for endpoint, usable := range map[string]bool{
		"192.0.2.1:51871": true, "[2001:db8::1]:51871": true, "127.0.0.1:51871": true,
		"10.208.4.1:51871": false, "[::ffff:10.208.4.1]:51871": false, "10.207.0.1:51871": false,
		"0.0.0.0:51871": false, "224.0.0.1:51871": false, "[2001:db8::1%eth0]:51871": false,
	} {
		c := memcontrol.New(t, engine.Config{})
		must.Do(t, c.Join("a", nil), c.Report("a", link.Report{Network: &link.NetworkStatus{
			PublicKey: base64.StdEncoding.EncodeToString(make([]byte, 32)), Endpoint: netip.MustParseAddrPort(endpoint),
		}}))
		n := state.Nodes.Get(c.View(), "a")
		if n.Mesh.Endpoint.IsValid() != usable || (len(n.Report.NetworkWarnings) == 0) != usable {
			t.Errorf("%s: got %v and the warnings %q", endpoint, n.Mesh.Endpoint, n.Report.NetworkWarnings)
		}
	}
}
