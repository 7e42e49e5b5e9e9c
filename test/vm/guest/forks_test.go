//go:build vm

package guest

import (
	"testing"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestARunningUnitIsForkedWithItsKeptRoot(t *testing.T) {
	z := start(t)
	w := startWriter(z, "box", `{"name": "box", "stateful": true, "pod": {
		"containers": [{"name": "c", "image": "actor:lab", "user": "0", "root": {"volume": "root"},
			"mounts": [{"volume": "data", "path": "/data"}]}],
		"listens": [{"name": "http", "port": 8080}], "volumes": {"data": {"size_mib": 16}, "root": {"size_mib": 32}}}}`)
	w.run("echo kept >/tmp/file; chown 33 /tmp/file; rm /etc/group; mv /root /renamed")
	w.writes()
	lab.Call(z, api.StartUnit, lab.At("box", "fork"), api.UnitStart{From: "0"})
	z.WaitKey("box", "fork", "ready", func(u api.Unit) bool { return u.State == api.UnitReady })
	const look = "cat /tmp/file; stat -c %u /tmp/file; test ! -e /etc/group; test -d /renamed; test -s /data/count"
	if result := z.Exec("box", "fork", "", "sh", "-ec", look); result.Code != 0 || result.Stdout != "kept\n33\n" {
		t.Errorf("the fork has %+v", result)
	}
	awaitMapped(z, 4)
}
