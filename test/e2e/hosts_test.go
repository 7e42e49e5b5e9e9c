package e2e

import (
	"fmt"
	"testing"

	"github.com/zero/zero/test/lab"
)

// uplink gives a host a link, to which a script adds addresses and routes.
const uplink = "ip link add eth0 type veth peer name router; ip link set router up; ip link set eth0 up; "

func TestDoctorBesideFirewalldAndAWideRoute(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	checks, passed := runDoctor(t, host, uplink+"ip addr add 192.0.2.2/24 dev eth0; ip route add default dev eth0; "+
		"ip route add 10.0.0.0/8 via 192.0.2.1; "+lab.Firewalld(nil, nil))
	equal(t, "passed", passed, false)
	contains(t, checks["forwarding"], "failed: ", "firewall-cmd --permanent --zone=trusted --add-interface=zv+ --add-interface=zero-mesh")
	contains(t, checks["firewall"], "warning: ", "--add-port=51871/udp", "--add-port=7443/tcp")
	contains(t, checks["subnets"], "warning: ", "10.0.0.0/8")
	equal(t, "the address on a default route with no gateway", checks["address"], "ok: 192.0.2.2")

	// The kernel also gives an old number here, as one with backports does.
	checks, passed = runDoctor(t, host, lab.Firewalld([]string{"51871/udp", "7443/tcp"}, []string{"zv+", "zero-mesh"})+
		`; set -- setarch --uname-2.6 "$0" doctor --json "$@"; exec "$@"`)
	equal(t, fmt.Sprint("passed, with ", checks), passed, true)
	contains(t, checks["kernel"], "ok: Linux 2.6.", "backports")
	contains(t, checks["forwarding"], "ok: ")
	contains(t, checks["firewall"], "ok: ")
}

func TestAMountOverPartOfSysIsNamed(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	checks, passed := runDoctor(t, host, "mount -t tmpfs none /sys/module; "+uplink+
		"ip addr add 2001:db8:1::2/64 dev eth0 nodad; ip -6 route add default via fe80::1 dev eth0; "+
		"while ip -6 addr show scope global tentative | grep -q .; do sleep 0.01; done",
		"--oci-runtime", "runc") // crun runs a container there all the same
	equal(t, "passed", passed, false)
	contains(t, checks["OCI runtime"], "failed: ", `unmount ["/sys/module"]`)
	contains(t, checks["address"], "warning: ", "no IPv4")
}
