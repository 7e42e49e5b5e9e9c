package mesh

import (
	"context"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"

	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

func run(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func TestTheKeyIsKeptAndPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	made, err := LoadKey(path)
	must.Do(t, err)
	info, err := os.Stat(path)
	must.Do(t, err)
	if read, err := LoadKey(path); err != nil || read != made || info.Mode() != 0o600 {
		t.Errorf("mode %v, error %v", info.Mode(), err)
	}
	must.Do(t, os.WriteFile(path, []byte("damaged"), 0o600))
	if _, err := LoadKey(path); err == nil {
		t.Error("took a damaged key")
	}
}

func TestTheLinkFollowsThePeers(t *testing.T) {
	run(t, `ip link add lan mtu 9000 type veth peer name lan2; ip link set lan up; ip addr add 192.0.2.1/24 dev lan
		ip route add 192.0.2.3 dev lan mtu 1400; ip addr add 10.64.0.1 dev lo; ip route add default dev lan`)
	defer run(t, "ip link del lan; ip addr del 10.64.0.1/32 dev lo")
	newKey := func() wgtypes.Key {
		key, err := wgtypes.GeneratePrivateKey()
		must.Do(t, err)
		return key
	}
	peer := func(endpoint, subnet string) link.Peer {
		return link.Peer{PublicKey: newKey().PublicKey().String(), Endpoint: netip.MustParseAddrPort(endpoint),
			Subnet: netip.MustParsePrefix(subnet)}
	}
	var userspace Userspace
	defer userspace.Close()
	m := Mesh{Key: newKey(), Port: DefaultPort, Gateway: netip.MustParseAddr("10.64.0.1"), StartUserspace: func(context.Context) error {
		return userspace.Start()
	}}
	client, err := wgctrl.New()
	must.Do(t, err)
	defer client.Close()
	if got := MTU(); got != 8920 {
		t.Errorf("with no peers the MTU is %d", got)
	}
	b, c, heir := peer("192.0.2.2:1", "10.64.4.0/22"), peer("192.0.2.3:1", "10.64.8.0/22"), peer("192.0.2.4:1", "10.64.8.0/22")
	for _, step := range []struct {
		peers []link.Peer
		mtu   string
	}{{}, {[]link.Peer{b}, "8920"}, {[]link.Peer{b, c}, "1320"}, {[]link.Peer{heir}, "8920"}, {}, {[]link.Peer{c}, "1320"}} {
		must.Do(t, m.Apply(t.Context(), step.peers))
		if got := run(t, "ip route"); strings.Count(got, LinkName) != len(step.peers) {
			t.Errorf("routes for %v: %s", step.peers, got)
		}
		if got := strings.TrimSpace(run(t, "cat /sys/class/net/zero-mesh/mtu 2>/dev/null || true")); got != step.mtu {
			t.Errorf("the MTU for %v is %q", step.peers, got)
		}
		if step.peers == nil {
			continue
		}
		device, err := client.Device(LinkName)
		must.Do(t, err)
		t.Log(device.Type)
		has := map[link.Peer]bool{}
		for _, p := range device.Peers {
			has[link.Peer{PublicKey: p.PublicKey.String(), Endpoint: netip.MustParseAddrPort(p.Endpoint.String()),
				Subnet: netip.MustParsePrefix(p.AllowedIPs[0].String())}] = true
		}
		if len(has) != len(step.peers) || !has[step.peers[0]] || !has[step.peers[len(step.peers)-1]] || device.ListenPort != DefaultPort {
			t.Errorf("got %v, want %v", has, step.peers)
		}
	}
}
