package spec

import (
	"fmt"
	"testing"
)

func TestWhoMayHaveAndMountAVolume(t *testing.T) {
	const text = `{"name": "web", %s "pod": {"containers": [{"name": "c", "image": "i", "mounts": [{"path": "/v", %s}]}],
		"scratch": {"s": {"size_mib": 1}}, "volumes": {%s}}}`
	const shared, own, mount = `"v": {"size_mib": 16, "shared": true}`, `"w": {"size_mib": 16}`, "C.mounts[0]"
	for _, test := range []struct{ top, mount, volumes, want string }{
		{`"settings": {"adopt_volumes": true},`, `"volume": "v", "read_only": true`, shared, ""},
		{`"stateful": true,`, `"volume": "w"`, shared + "," + own, ""},
		{`"kind": "job",`, `"volume": "x", "workload": "other"`, "", ""},
		{"", `"volume": "v"`, shared + "," + own, "pod.volumes.w dependent"},
		{`"kind": "daemon",`, `"volume": "v"`, shared, "pod.volumes.v kind"},
		{`"kind": "daemon",`, `"volume": "v", "workload": "other"`, "", mount + ".workload kind"},
		{"", `"volume": "v", "workload": "web"`, shared, mount + ".workload reference"},
		{"", `"volume": "0.v", "workload": "other"`, "", mount + ".volume name"},
		{"", `"volume": "v", "workload": "db.0"`, "", mount + ".workload name"},
		{"", `"scratch": "s", "workload": "other"`, "", mount + ".workload dependent"},
		{"", `"scratch": "s", "read_only": true`, "", mount + ".read_only dependent"},
		{`"settings": {"adopt_volumes": true},`, `"volume": "v", "workload": "other"`, "", "settings.adopt_volumes dependent"},
	} {
		_, faults := Decode(fmt.Appendf(nil, text, test.top, test.mount, test.volumes))
		if got := summary(faults); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
