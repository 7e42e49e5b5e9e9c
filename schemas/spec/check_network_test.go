package spec

import (
	"fmt"
	"strings"
	"testing"
)

func TestNetworkRules(t *testing.T) {
	for _, test := range []struct{ pod, want, says string }{
		{pod: `"connects": [{"workload": "db", "port": "sql"}, {"workload": "db", "namespace": "data", "port": 5432}, {"internet": true},
			{"cidr": "0.0.0.0/0"}, {"cidr": "10.1.2.3/32", "ports": [{"port": 53, "protocol": "udp"}, {"port": 443}]}]`},
		{pod: `"connects": [{}, {"internet": false}, {"internet": true, "cidr": "10.0.0.0/8"}]`,
			want: "[0] one_of; [1] one_of; [2] one_of"},
		{pod: `"connects": [{"workload": "DB", "namespace": "a.b"}]`, want: "[0].namespace name; [0].workload name"},
		{pod: `"connects": [{"internet": true, "namespace": "a", "port": 1, "ports": [{"port": 1}]}]`,
			want: "[0].namespace dependent; [0].port dependent"},
		{pod: `"connects": [{"workload": "db", "ports": [{"port": 1}]}, {"host": "a.test", "internet": true}]`,
			want: "[0].ports dependent; [1] one_of"},
		{pod: `"connects": [{"host": "a.test"}, {"host": "*.a_b.test", "ports": [{"port": 443}]}]`},
		{pod: `"connects": [{"host": "*"}, {"host": "a*.test"}, {"host": "https://a.test"}, {"host": "10.0.0.1"}, {"host": "db"}]`,
			want: "[0].host host; [1].host host; [2].host host; [3].host host; [4].host host", says: "internet"},
		{pod: `"connects": [{"host": "A.test"}, {"host": "a.test."}, {"host": "*.zero.internal"}]`,
			want: "[0].host host; [1].host host; [2].host host", says: "lower case"},
		{pod: `"per_unit": {"container": "none", "env": ["*", "A*B", "ZAROZ_DIR"]}`,
			want: "pod.per_unit.container reference; pod.per_unit.env[1] name; pod.per_unit.env[2] reserved"},
		{pod: `"connects": [{"cidr": "10.1.2.3/8"}]`, want: "[0].cidr cidr", says: `"10.0.0.0/8"`},
		{pod: `"connects": [{"cidr": "10.1.2.3"}]`, want: "[0].cidr cidr", says: `"10.1.2.3/32"`},
		{pod: `"connects": [{"cidr": "fd00::/8"}, {"cidr": "example.com"}, {"cidr": "169.254.7.0/24"}]`,
			want: "[0].cidr cidr; [1].cidr cidr; [2].cidr reserved"},
		{pod: `"connects": [{"cidr": "10.0.0.0/8", "ports": []}, {"cidr": "10.0.0.0/8", "ports": [{"port": 0}]}]`,
			want: "[0].ports length; [1].ports[0].port range"},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"port": 443}, "from": [{"namespace": "shop", "workload": "web"}]},
			{"name": "b", "port": 1, "protocol": "udp", "public": {"port": 443}}, {"name": "c", "port": 2, "public": {"per_unit": true}}]`},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"port": 443}}, {"name": "b", "port": 2, "public": {"port": 443}}]`,
			want: "[1].public.port unique"},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {}}, {"name": "b", "port": 2, "public": {"port": 1, "per_unit": true}}]`,
			want: "[0].public one_of; [1].public one_of"},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"http": {"hosts": ["a.test", "localhost"], "tls": {"secret": "s"}}}},
			{"name": "b", "port": 2, "public": {"http": {"hosts": ["*.a.test"], "path": "/b/", "tls": "none", "per_unit": true}}}]`},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"http": {"hosts": ["Bücher.test", "https://a.test", "10.0.0.1", ` +
			`"*", "a.*.test"]}}}]`,
			want: "[0].public.http.hosts[0] host; [0].public.http.hosts[1] host; [0].public.http.hosts[2] host; " +
				"[0].public.http.hosts[3] host; [0].public.http.hosts[4] host", says: "xn--bcher-kva.test"},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"http": {"hosts": ["a.test"], "path": "/a/*", "per_unit": true}}}]`,
			want: "[0].public.http.hosts[0] dependent; [0].public.http.path path"},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"http": {"hosts": ["a.test"], "tls": "on"}}}]`,
			want: "[0].public.http.tls one_of"},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"http": {"hosts": ["*.box.localhost", "*.localhost"]}}}]`,
			want: "[0].public.http.hosts[1] host", says: "clients accept no certificate"},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"http": {"hosts": ["*.localhost"], "tls": "none"}}}]`},
		{pod: `"listens": [{"name": "a", "port": 1, "from": [{"namespace": "*", "workload": "web"}]}]`, want: "[0].from[0].namespace name"},
		{pod: `"listens": [{"name": "t", "port": "any"}, {"name": "u", "port": "any", "protocol": "udp"}, {"name": "a", "port": 80}]`},
		{pod: `"listens": [{"name": "a", "port": "any"}, {"name": "b", "port": "any"}]`, want: "[1].port unique"},
		{pod: `"listens": [{"name": "a", "port": "leased", "public": {"per_unit": true}},
			{"name": "b", "port": "leased", "public": {"per_unit": true}},
			{"name": "c", "port": 7, "protocol": "udp", "public": {"per_unit": true, "same_port_as": "a"}}]`},
		{pod: `"listens": [{"name": "a", "port": "leased", "from": [{"namespace": "n", "workload": "w"}]}]`,
			want: "[0].from dependent; [0].port dependent"},
		{pod: `"listens": [{"name": "a", "port": 1, "public": {"per_unit": true}}, {"name": "b", "port": 2},
			{"name": "c", "port": 3, "public": {"per_unit": true, "same_port_as": "a"}},
			{"name": "d", "port": 4, "protocol": "udp", "public": {"per_unit": true, "same_port_as": "a"}},
			{"name": "e", "port": 5, "protocol": "udp", "public": {"per_unit": true, "same_port_as": "b"}}]`,
			want: "[2].public.same_port_as protocol; [3].public.same_port_as unique; [4].public.same_port_as reference"},
		{pod: `"listens": [{"name": "a", "port": "80"}]`, want: "[0].port type", says: `no quotes, or "any"`},
		{pod: `"listens": [{"name": "a", "port": -1}]`, want: "[0].port range"},
		{pod: `"listens": [{"name": "a", "port": "any", "public": {"per_unit": true}}]`, want: "[0].public dependent"},
		{pod: `"connects": [{"workload": "my-db", "as": ["my_db", "My_DB", "my-db", "_db.example.com", "1db"]},
			{"workload": "my-db", "port": 1, "as": ["my_db"]}, {"workload": "db", "namespace": "data", "as": ["db"]}]`},
		{pod: `"connects": [{"workload": "a", "as": ["B", "x", "g"]}, {"workload": "b", "as": ["X"]}, {"grant": "g"}]`,
			want: "[0].as[0] unique; [0].as[2] unique; [1].as[0] unique", says: `"X" already means the workload a`},
		{pod: `"connects": [{"workload": "a", "as": ["", "a..b", "a.", "-a", "a b", "10.1", "0x7f", "LocalHost", ` +
			`"a.zero.internal", "\u212a"]}]`,
			want: "[0].as[0] name; [0].as[1] name; [0].as[2] name; [0].as[3] name; [0].as[4] name; [0].as[5] name; [0].as[6] name; " +
				"[0].as[7] name; [0].as[8] name; [0].as[9] name"},
		{pod: `"connects": [{"internet": true, "as": ["a"]}]`, want: "[0].as dependent"},
	} {
		_, faults := Decode(document("", test.pod, ""))
		got := strings.NewReplacer("pod.connects", "", "pod.listens", "").Replace(summary(faults))
		if got != test.want || !strings.Contains(fmt.Sprint(faults), test.says) {
			t.Errorf("%s\n got %s\nwant %s, saying %q\n%v", test.pod, got, test.want, test.says, faults)
		}
	}
}
