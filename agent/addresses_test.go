package agent

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/test/lab"
	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

func TestANodesAddresses(t *testing.T) {
	const (
		ipv4 = "ip addr add 192.0.2.2/24 dev eth0; ip route add default via 192.0.2.1; "
		ipv6 = "ip addr add 2001:db8:1::2/64 dev eth0 nodad; ip -6 route add default via fe80::1 dev eth0; " +
			"while ip -6 addr show scope global tentative | grep -q .; do sleep 0.01; done; "
	)
	host := lab.NewHost(t)
	for _, c := range []struct {
		script, control string
		config          Config
		mesh, public    string
		warning         string
	}{
		{control: "127.0.0.1", mesh: "127.0.0.1", public: "10.64.0.1"},
		{script: ipv4, control: "127.0.0.1", mesh: "192.0.2.2", public: "192.0.2.2"},
		{script: ipv4 + ipv6, control: "2001:db8:2::1", mesh: "2001:db8:1::2", public: "192.0.2.2"},
		{script: ipv6, control: "127.0.0.1", mesh: "2001:db8:1::2", public: "10.64.0.1", warning: "no IPv4"},
		{script: "ip addr add 192.0.2.2/32 dev eth0; ip route add default dev eth0", control: "::1", mesh: "192.0.2.2",
			public: "192.0.2.2"},
		{
			script: ipv4, control: "127.0.0.1", config: Config{PublicAddress: netip.MustParseAddr("2001:db8::7")},
			mesh: "192.0.2.2", public: "2001:db8::7", warning: "IPv4 alone",
		},
	} {
		lab.Shell(t, host, "ip link add eth0 type veth peer name router; ip link set router up; ip link set eth0 up; "+c.script)
		must.Do(t, host.InNetwork(func() error {
			got := c.config.findAddresses(t.Context(), c.control, netip.MustParsePrefix("10.64.0.0/22"))
			warning := strings.Join(got.warnings, "")
			if got.mesh.String() != c.mesh || got.public.String() != c.public || !strings.Contains(warning, c.warning) ||
				(warning == "") != (c.warning == "") {
				t.Errorf("%q with control at %s: got %s, %s and %q", c.script, c.control, got.mesh, got.public, warning)
			}
			return nil
		}))
		lab.Shell(t, host, "ip link del eth0")
	}
}

func TestControlsPortIsReservedOnItsMachineBehindNAT(t *testing.T) {
	host := lab.NewHost(t)
	isReserved := func(config Config) (reserved bool) {
		must.Do(t, host.InNetwork(func() error {
			ports := config.reservedPorts(t.Context(), nodeAddresses{control: netip.MustParseAddr("198.51.100.7")}, "443")
			reserved = slices.Contains(ports, link.Port{Protocol: spec.TCP, Number: 443})
			return nil
		}))
		return reserved
	}
	if isReserved(Config{}) || !isReserved(Config{ControlPort: 443}) {
		t.Error("the port should be reserved where control is installed, and not on another node")
	}
	listener, err := host.Listen("tcp", ":443")
	must.Do(t, err)
	defer listener.Close()
	if !isReserved(Config{}) {
		t.Error("the port of a control that is run by hand is not reserved")
	}
}
