package specfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/zero/zero/client/specfile"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/spec"
)

// folder writes files, given as pairs of a name and a text.
func folder(t testing.TB, pairs ...string) string {
	dir := t.TempDir()
	for pair := range slices.Chunk(pairs, 2) {
		path := filepath.Join(dir, pair[0])
		must.Do(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must.Do(t, os.WriteFile(path, []byte(pair[1]), 0o600))
	}
	return dir
}

func faults(set *specfile.Set) (text string) {
	set.Check(spec.DefaultNamespace)
	for _, d := range set.Documents {
		for _, fault := range d.Faults {
			message, line, column := d.Locate(fault)
			text += fmt.Sprintf("%d:%d: %s: %s\n", line, column, fault.Field, message)
		}
	}
	return text
}

func encoded(t *testing.T, path string) string {
	t.Helper()
	set := must.Get(specfile.Read(path))
	if found := faults(set); found != "" {
		t.Fatal(found)
	}
	return string(must.Get(json.Marshal(set.Documents[0].Spec, json.Deterministic(true))))
}

const (
	inYAML = `# A comment
name: 007
stateful: False
pod:
  containers:
    - &base
      name: main
      image: web:1
      args: [no, 0755, 1.10, true, 1e3, 0x1F, 2001-01-01, 12:30, "null", .inf]
      env: {PORT: 8080, on: off, 1.10: x, KEY: {secret: 123, version: 2}}
      limits: {cpu: 1.10}
    - <<: [{role: sidecar}, *base]
      name: side
  listens: [{name: http, port: 80}]
  files:
    conf:
      a: {text_file: conf/a.txt, mode: 0755}
      b:
        text: |
          é
          two
`
	container = `"image": "web:1", "args": ["no", "0755", "1.10", "true", "1e3", "0x1F", "2001-01-01", "12:30", "null", ".inf"],
		"env": {"PORT": "8080", "on": "off", "1.10": "x", "KEY": {"secret": "123", "version": 2}}, "limits": {"cpu": 1.1}`
	inJSON = `{"name": "007", "pod": {"listens": [{"name": "http", "port": 80}],
		"containers": [{"name": "main", ` + container + `}, {"name": "side", "role": "sidecar", ` + container + `}],
		"files": {"conf": {"a": {"text": "one\ntwo\n", "mode": "0755"}, "b": {"text": "é\ntwo\n"}}}}}`
)

func TestYAMLMeansWhatWasTypedHoweverItWasSaved(t *testing.T) {
	want := encoded(t, folder(t, "web.json", inJSON))
	for _, saved := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n"} {
			save := func(text string) string {
				return must.Get(saved.NewEncoder().String(strings.ReplaceAll(text, "\n", end)))
			}
			dir := folder(t, "web.YML", save(inYAML), "unnamed", save(inYAML), "conf/a.txt", save("one\ntwo\n"))
			for _, path := range []string{dir, filepath.Join(dir, "unnamed")} {
				if got := encoded(t, path); got != want {
					t.Fatalf("%v with %q gives\n%s, not\n%s", saved, end, got, want)
				}
			}
		}
	}
}

const (
	valid = "name: web\npod:\n  containers:\n    - name: main\n      image: web:1\n"
	mount = valid + "  files:\n    conf:\n      a: "
)

func TestFaultsKeepTheirPlaces(t *testing.T) {
	bomb, merges := "a0: &a0 [x, x]\n", "a0: &a0 {x: 1}\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		merges += fmt.Sprintf("a%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for text, want := range map[string]string{
		valid + "      limts: {}\n":                    `^6:7: pod.containers\[0\].limts: unknown field; did you mean "limits"`,
		valid + "name: other\n":                        `^6:1: name: the key appears more than once`,
		valid + "      env: {A: 1, 'A': 2}\n":          `^6:19: .*env.A: the key appears more than once`,
		valid + "      env:\n        A:\n":             `^7:9: .*env.A: .*not null`,
		valid + "stateful: yes\n":                      `^6:1: stateful: must be true or false`,
		valid + "settings: {replicas: 010}\n":          `^6:22: : write a number in plain decimal`,
		valid + "      args: [!secret x]\n":            `^6:14: : a spec has no tags`,
		valid + "      args: [*hunter2]\n":             `^6:14: : no anchor has this name; [^2]*$`,
		valid + "      env: {A: {{ x }}}\n":            `^6:17: : a key must be text`,
		valid + "      <<: {}\n      <<: {}\n":         `^7:7: : << appears more than once`,
		valid + "      <<: 1\n":                        `^6:11: : << merges a mapping`,
		valid + "     args: []\n":                      `^6:6: : this is not valid YAML`,
		valid + "      args: a: b\n":                   `^6:14: : this is not valid YAML`,
		valid + "      args: [\"\x01\"]\n":             `^6:15: : this is not valid YAML`,
		valid + "---\n\nname: other\n":                 `^8:1: pod: this field is required`,
		valid + "---\n" + valid:                        `^7:1: name: .*web.yaml:1 has the name web too`,
		"# nothing\n---\n":                             `^0:0: : the file is empty`,
		"- name: web\n":                                `^1:1: : must be an object`,
		"name: \xff\n":                                 `^1:7: : the text is not UTF-8`,
		"a: &a [*a]\n":                                 `^1:\d+: : .*inside its own anchor`,
		"a: &a {<<: *a}\n":                             `^1:\d+: : .*inside its own anchor`,
		strings.Repeat("[", 100_000):                   `^1:\d+: : `,
		bomb:                                           `: with its aliases written out`,
		merges:                                         `: with its aliases written out`,
		mount + "{text_file: none}\n":                  `^8:11: pod.files.conf.a.text_file: there is no file .*none`,
		mount + "{text_file: sub}\n":                   `^8:11: .*sub is not a regular file`,
		mount + "{text_file: /dev/zero}\n":             `^8:11: .*is not a regular file`,
		mount + "{text_file: sub/binary}\n":            `^8:11: .*binary, line 1, column 1: the text is not UTF-8`,
		mount + "{text_file: sub/large}\n":             `^8:11: .*more than 1 MiB`,
		mount + "{text_file: web.yaml, text: other}\n": `^8:11: .*takes the place of text`,
		mount + "{text_file: web.yaml, secret: key}\n": `^8:7: .*needs exactly one of`,
	} {
		dir := folder(t, "web.yaml", text, "sub/binary", "\xc3\x28", "sub/large", strings.Repeat("x", spec.MaxTextBytes+1))
		if got := faults(must.Get(specfile.Read(dir))); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%.200q has the faults\n%.500s, not %s", text, got, want)
		}
	}
}

func TestWhatCountsAsASpec(t *testing.T) {
	dir := folder(t, "web.yaml", mount+"{text_file: ./sub/../app.yaml}\n", "app.yaml", "a: [\r\nb\n", "sub/other.yaml", "[",
		".#web.yaml", "[")
	set := must.Get(specfile.Read(dir, filepath.Join(dir, "web.yaml"), dir+"/."))
	if found := faults(set); found != "" || len(set.Documents) != 1 || set.Single {
		t.Fatalf("%d specs, with %s", len(set.Documents), found)
	}
	if text := *set.Documents[0].Spec.Pod.Files["conf"]["a"].Text; text != "a: [\r\nb\n" {
		t.Errorf("mixed line ends became %q", text)
	}
	if must.Get(specfile.Read(dir)).Single || !must.Get(specfile.Read(filepath.Join(dir, "web.yaml"))).Single {
		t.Error("a folder is a set, and a file of one spec is not")
	}
	must.Do(t, os.Symlink("gone", filepath.Join(dir, "db.yaml")))
	if _, err := specfile.Read(dir); err == nil {
		t.Error("a spec that cannot be read was left out")
	}
}

func FuzzYAML(f *testing.F) {
	f.Add(inYAML)
	f.Add("a: &a {<<: *a}\n---\n? [x]\n: !!binary y")
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "text_file", "text") // so that it reads no other file
		set := must.Get(specfile.Read(folder(t, "web.yaml", text)))
		if faults(set) == "" && !jsontext.Value(set.Documents[0].JSON).IsValid() {
			t.Fatalf("%q became %s", text, set.Documents[0].JSON)
		}
	})
}
