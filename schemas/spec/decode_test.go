package spec

import (
	"bytes"
	_ "embed"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/go-json-experiment/json"
	textunicode "golang.org/x/text/encoding/unicode"

	"github.com/zero/zero/schemas/strict"
)

//go:embed testdata/arena.json
var arena []byte

// document adds members to the smallest spec, its pod and its container.
func document(top, pod, container string) []byte {
	more := func(members string) string { return strings.TrimPrefix(members+",", ",") }
	return fmt.Appendf(nil, `{%s"name": "web", "pod": {%s"containers": [{%s"name": "web", "image": "web:1"}]}}`,
		more(top), more(pod), more(container))
}

func summary(faults []strict.Fault) string {
	var lines []string
	for _, fault := range faults {
		lines = append(lines, strings.Replace(fault.Field, "pod.containers[0]", "C", 1)+" "+fault.Rule)
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

func TestRules(t *testing.T) {
	const (
		conf     = `"files": {"conf": {"a.toml": {"text": ""}}}, "scratch": {"tmp": {"size_mib": 1}}`
		ports    = `"listens": [{"name": "http", "port": 80}, {"name": "game", "port": 80, "protocol": "udp"}]`
		resolved = `"resolved": {"image": "web:1", "digest": "sha256:ab", "architectures": ["amd64"], "command": [], "args": [], ` +
			`"working_dir": "/", "stop_signal": "SIGTERM", "user": "70000"}`
	)
	for _, test := range []struct{ top, pod, container, want, says string }{
		{},
		{top: `"spec_version": 2`, want: "spec_version version", says: "upgrade"},
		{top: `"namespace": "My_Games"`, want: "namespace name"},
		{top: `"namespace": ""`, want: "namespace length"},
		{top: `"kind": "cronjob", "settings": {"schedule": "@daily"}`, want: "kind enum", says: `did you mean "cron_job"`},
		{top: `"kind": "cron_job"`, want: "settings.schedule required"},
		{top: `"kind": "cron_job", "settings": {"schedule": "0 0 30 2 *", "time_zone": "Mars/Base"}`,
			want: "settings.schedule schedule; settings.time_zone time_zone"},
		{top: `"kind": "cron_job", "settings": {"schedule": "@daily", "time_zone": "Asia/Tokyo", "concurrency": "replace", ` +
			`"retries": 0, "keep_runs": 1}`},
		{top: `"kind": "job", "settings": {"replicas": 1, "rollout": {}, "concurrency": "allow"}`,
			want: "settings.concurrency kind; settings.replicas kind; settings.rollout kind"},
		{top: `"settings": {"retries": 0, "timeout_seconds": 0, "keep_runs": 1, "schedule": "@daily", "time_zone": "UTC"}`,
			want: "settings.keep_runs kind; settings.retries kind; settings.schedule kind; settings.time_zone kind; " +
				"settings.timeout_seconds kind"},
		{top: `"kind": "job"`, pod: `"restart": "on_failure"`, want: "pod.restart kind", says: "settings.retries"},
		{top: `"kind": "daemon", "stateful": true`, want: "stateful kind"},
		{top: `"stateful": true, "settings": {"rollout": {"max_surge": 1}}`, want: "settings.rollout.max_surge kind"},
		{top: `"kind": "daemon", "settings": {"rollout": {"max_unavailable": 0}}`, want: "settings.rollout.max_unavailable range"},
		{top: `"settings": {"rollout": {"max_surge": 0, "max_unavailable": 0}}`, want: "settings.rollout.max_unavailable range"},
		{top: `"settings": {"replicas": 0, "rollout": {"max_unavailable": 0}}`},
		{top: `"settings": {"replicas": 100001, "spread": ["zone", "rack", "zone"]}`,
			want: "settings.replicas range; settings.spread[1] enum; settings.spread[2] unique", says: "from 0 to 100000"},
		{top: `"settings": {"replicas": 1e999, "nodes": {"": "x"}}`, want: `settings.nodes[""] label; settings.replicas range`},
		{container: `"limits": {"cpu": 0, "memory_mib": 7, "processes": 0}`,
			want: "C.limits.cpu range; C.limits.memory_mib range; C.limits.processes range", says: "from 0.01 to 4096"},
		{container: `"limits": {"cpu": 0.01, "memory_mib": 8.0}, "stop": {"timeout_seconds": 0}`},
		{container: `"limits": {"memory": "1Gi", "cpu": "500m"}`, want: "C.limits.cpu type; C.limits.memory unknown_field",
			says: `did you mean "memory_mib"`},
		{container: `"role": "sidecar"`, want: "pod.containers main_container"},
		{container: `"role": "init", "liveness": {"tcp": {"port": 1}}`, want: "C.liveness role; pod.containers main_container"},
		{container: `"command": [], "args": ["a\u0000"]`, want: "C.args[0] nul; C.command length"},
		{container: `"args": ["` + strings.Repeat("x", 128<<10) + `"]`, want: "C.args[0] length"},
		{container: `"user": "0:65536"`, want: "C.user range", says: "group 65536"},
		{container: `"user": "a:b:c", "working_dir": "srv"`, want: "C.user user; C.working_dir path"},
		{container: resolved, want: "C.resolved.user range", says: "user 70000"},
		{container: resolved + `, "user": "www-data:65535"`},
		{container: `"stop": {"signal": "quit"}`, want: "C.stop.signal signal", says: `did you mean "SIGQUIT"`},
		{container: `"env": {"A=B": "", "PORT": 80, "E": {}, "N": {"node": "name"}, "ZAROZ_X": ""}`,
			want: `C.env.E one_of; C.env.N.node kind; C.env.PORT type; C.env["A=B"] name`, says: "in quotes"},
		{pod: `"policy": {"contract_version": 2}`, container: `"env": {"ZAROZ_X": "", "MEMORY_LIMIT_MIB": ""}`,
			want: "C.env.MEMORY_LIMIT_MIB reserved; C.env.ZAROZ_X reserved; pod.policy.contract_version version"},
		{pod: ports, container: `"readiness": {"http": {"port": "htpp", "path": "ready"}}, "liveness": {"tcp": {"port": "game"}}`,
			want: "C.liveness.tcp.port protocol; C.readiness.http.path path; C.readiness.http.port reference", says: `did you mean "http"`},
		{container: `"readiness": {}, "liveness": {"tcp": {"port": "80"}, "exec": {"command": ["x"]}}`,
			want: "C.liveness one_of; C.liveness.tcp.port reference; C.readiness one_of"},
		{container: `"readiness": {"tcp": 80}`, want: "C.readiness.tcp type"},
		{pod: `"listens": [{"name": "a", "port": 1}, {"name": "a", "port": 1, "protocol": "tcp"}, {"name": "80", "port": 65536}]`,
			want: "pod.listens[1].name unique; pod.listens[1].port unique; pod.listens[2].name name; pod.listens[2].port range"},
		{pod: conf, container: `"mounts": [{"files": "cnf", "path": "/a"}, {"files": "conf", "file": "b", "path": "/b"}, ` +
			`{"scratch": "x", "file": "b", "path": "/c"}, {"path": "/d"}]`,
			want: "C.mounts[0].files reference; C.mounts[1].file reference; C.mounts[2].file dependent; " +
				"C.mounts[2].scratch reference; C.mounts[3] one_of"},
		{pod: conf, container: `"mounts": [{"scratch": "tmp", "path": "/a/b"}, {"files": "conf", "path": "/a"}, {"scratch": "tmp", ` +
			`"path": "/a"}, {"scratch": "tmp", "path": "/ab"}]`,
			want: "C.mounts[0].path path; C.mounts[2].path unique"},
		{pod: conf, container: `"mounts": [{"scratch": "tmp", "path": "/"}, {"scratch": "tmp", "path": "/x/../proc"}, ` +
			`{"scratch": "tmp", "path": "/zaroz/x"}, {"scratch": "tmp", "path": "/devices"}]`,
			want: "C.mounts[0].path path; C.mounts[1].path path; C.mounts[2].path reserved"},
		{container: `"mounts": [{"host_path": "/var/log", "path": "/a"}, {"node_logs": true, "path": "/b"}]`,
			want: "C.mounts[0].host_path kind; C.mounts[1].node_logs kind"},
		{top: `"kind": "daemon"`,
			container: `"env": {"N": {"node": "name"}}, "mounts": [{"host_path": "/var/log/../../etc", "path": "/a"}, ` +
				`{"node_logs": true, "path": "/b"}]`, want: "C.mounts[0].host_path path"},
		{pod: `"files": {"c": {"../a": {"text": ""}, "/b": {"text": ""}, "d/..data": {"text": ""}, "e": {"text": ""}, ` +
			`"e/f": {"text": ""}, ".g..h": {"text": ""}}}`,
			want: `pod.files.c["../a"] path; pod.files.c["/b"] path; pod.files.c["d/..data"] path; pod.files.c["e/f"] path`},
		{pod: `"files": {"..": {"a": {}, "b": {"text": "", "version": 1, "mode": "4755"}}}, "scratch": {"a/b": {"size_mib": 1}}`,
			want: `pod.files[".."] name; pod.files[".."].a one_of; pod.files[".."].b.mode mode; ` +
				`pod.files[".."].b.version dependent; pod.scratch["a/b"] name`},
		{pod: `"files": {"c": {"a": {"text": "` + strings.Repeat("x", MaxTextBytes) + `"}}}`, want: "pod size"},
		{pod: `"on_config_change": {"signal": "SIGHUP"}`, want: "pod.on_config_change.signal dependent"},
		{top: `"name": "twice", "Kind": "job"`, container: `"args": 1, "mounts": [{"scratch": "x", "path": "/x"}]`,
			want: "C.args type; C.mounts[0].scratch reference; Kind unknown_field; name duplicate_key"},
	} {
		text := document(test.top, test.pod, test.container)
		_, faults := Decode(text)
		if got := summary(faults); got != test.want || !strings.Contains(fmt.Sprint(faults), test.says) {
			t.Errorf("%.300s\n got %s\nwant %s, saying %q\n%v", text, got, test.want, test.says, faults)
		}
	}
}

func TestFaultsLeaveTheRestOfTheSpec(t *testing.T) {
	s, faults := Decode([]byte(`{"name": 7, "pod": {"containers": [3, {"name": "a", "image": "a", "env": {"X": {"secret": "db"}}}, ` +
		`{"name": "a", "image": "a"}]}}`))
	if got, want := summary(faults), "C type; name type; pod.containers[2].name unique"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if s.Pod.Containers[1].Env["X"].From.Secret != "db" {
		t.Errorf("lost the secret: %+v", s)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want, faults := Decode(arena)
	if len(faults) > 0 || want.Pod.Containers[1].Command[2] != "Grüße, $USER {{x}}" {
		t.Fatalf("%+v: %v", want, faults)
	}
	crlf := bytes.ReplaceAll(arena, []byte("\n"), []byte("\r\n"))
	little, _ := textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().Bytes(crlf)
	big, _ := textunicode.UTF16(textunicode.BigEndian, textunicode.UseBOM).NewEncoder().Bytes(arena)
	for i, saved := range [][]byte{crlf, little, big, append([]byte("\ufeff"), arena...)} {
		if got, faults := Decode(saved); len(faults) > 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("form %d: %+v: %v", i, got, faults)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(arena)
	f.Add(document(`"kind": "cron_job", "settings": {"schedule": "*/5 1-3 * jan mon", "time_zone": "Europe/Berlin"}`, "", ""))
	f.Add([]byte(`{"name": [1, {"a": 1, "a": 2}], "pod": null} x`))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, faults := Decode(data)
		if len(faults) > strict.MaxFaults+1 {
			t.Fatalf("%d faults", len(faults))
		}
		for _, fault := range faults {
			if fault.Rule == "" || fault.Message == "" || strings.ContainsFunc(fault.String(), func(r rune) bool {
				return r != '\t' && unicode.IsControl(r)
			}) {
				t.Fatalf("unusable fault %q", fault)
			}
			strict.Locate(data, fault.Field)
		}
		if len(faults) > 0 {
			return
		}
		first, _ := json.Marshal(s, json.Deterministic(true))
		again, faults := Decode(first)
		if second, _ := json.Marshal(again, json.Deterministic(true)); len(faults) > 0 || !bytes.Equal(first, second) {
			t.Fatalf("%s came back as %s: %v", first, second, faults)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	for name, text := range map[string][]byte{"smallest": document("", "", ""), "arena": arena} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Decode(text)
			}
		})
	}
}
