package convert

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func stackWith(arguments ...string) *Stack {
	return &Stack{Namespace: "shop", Secrets: map[string][]byte{"password": []byte("hunter2")}, Specs: []spec.Spec{{
		Name: "web", Pod: spec.Pod{
			Containers: []spec.Container{{Name: "web", Image: "web:1", Args: arguments}},
			Files:      map[string]spec.FileSet{"conf": {"a/b.yaml": {Text: new("b: 1\n")}}},
		},
	}}}
}

func TestWriteKeepsSecretsPrivateAndOverwritesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	names := must.Get(stackWith().Write(dir))
	if want := "[files/web/conf/a/b.yaml secrets/.gitignore secrets/password setup.sh web.yaml]"; fmt.Sprint(names) != want {
		t.Errorf("it wrote %v, want %s", names, want)
	}
	for _, name := range []string{"secrets", "secrets/password"} {
		if mode := must.Get(os.Stat(filepath.Join(dir, name))).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has the mode %v", name, mode)
		}
	}
	before := string(must.Get(os.ReadFile(dir + "/web.yaml")))
	if _, err := stackWith("other").Write(dir); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("a second write gives %v", err)
	}
	if after := string(must.Get(os.ReadFile(dir + "/web.yaml"))); after != before ||
		!strings.Contains(after, "text_file: files/web/conf/a/b.yaml") {
		t.Errorf("the spec is now:\n%s", after)
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{
		"", "no", "0755", "1e3", "22:22", "null", "~", "2027-01-02", "a: b", "#c", "a, b]", "*x", " a\nb", "a\n  b\n", "a \n\n", "a\n\tb",
		"a\r\nb", "\u2028", "\x1b[0m", "'\"", "---", "a\n...\n", "\ufeff", "\u00a0a\nb", "a?b", "0x1F",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		files, err := stackWith(text).render()
		if !utf8.ValidString(text) {
			if err == nil {
				t.Fatal("text that is not UTF-8 was written")
			}
			return
		}
		must.Do(t, err)
		var read struct {
			Pod struct{ Containers []struct{ Args []yaml.Node } }
		}
		must.Do(t, yaml.Unmarshal(files["web.yaml"].data, &read))
		if got := read.Pod.Containers[0].Args[0]; got.Value != text || got.Tag != "!!str" {
			t.Fatalf("%q is read as %s %q from:\n%s", text, got.Tag, got.Value, files["web.yaml"].data)
		}
	})
}

func failToList(code api.Code) string {
	return fmt.Sprintf(`[ "$1 $2" != 'volume list' ] || { echo '{"error": {"code": "%s"}}'; exit 1; }`, code)
}

// runSetup runs a stack's script against a zero that runs a line of shell, and then prints its first arguments.
func runSetup(t *testing.T, top string, imports []Import, line string) (string, error) {
	zero := "#!/bin/sh\n" + line + "\necho \"$1 $2 $3\"\n"
	must.Do(t, os.WriteFile(top+"/zero", []byte(zero), 0o755))
	stack := stackWith()
	stack.Imports = imports
	must.Get(stack.Write(top + "/out"))
	script := exec.Command("sh", "out/"+SetupScript)
	script.Dir = top
	script.Env = []string{"PATH=" + top + ":" + os.Getenv("PATH"), "TMPDIR=" + top}
	printed, err := script.Output()
	return string(printed), err
}

func TestSetupImportsNothingThatTarCouldNotRead(t *testing.T) {
	top := t.TempDir()
	odd := filepath.Join(top, `it's $(odd)`)
	must.Do(t, os.Mkdir(odd, 0o755))
	printed, err := runSetup(t, top, []Import{{"web.0.odd", odd, 16}, {"web.0.gone", top + "/gone", 16}}, failToList(api.NotFound))
	if want := "secret set password\nvolume import web.0.odd\n"; printed != want || err == nil {
		t.Errorf("it ran %q and ended with %v, want %q and a failure", printed, err, want)
	}
}

func TestSetupReplacesNoVolumeThatItCouldNotAskAbout(t *testing.T) {
	printed, err := runSetup(t, t.TempDir(), []Import{{"db.0.data", t.TempDir(), 16}}, failToList(api.Unavailable))
	if strings.Contains(printed, "volume import") || err == nil {
		t.Errorf("it ran %q and ended with %v, want no import and a failure", printed, err)
	}
}

func TestSetupFailsIfAnApplyHasMadeAVolumeFirst(t *testing.T) {
	for history, fails := range map[string]bool{"create": true, "import": false} {
		top := t.TempDir()
		zero := `[ "$1 $2" != 'volume history' ] || echo '{"action": "` + history + `"}'`
		printed, err := runSetup(t, top, []Import{{"db.0.data", top, 16}}, zero)
		if strings.Contains(printed, "volume import") || (err != nil) != fails {
			t.Errorf("after a %s it ran %q and ended with %v", history, printed, err)
		}
	}
}

func TestSetupRunsZeroInTheFolderThatHasItsConfig(t *testing.T) {
	top := t.TempDir()
	must.Do(t, os.Mkdir(top+"/.zero", 0o755))
	printed, err := runSetup(t, top, nil, `[ -d .zero ] || exit 1; [ "$2" != set ] || cat "$6"`)
	if want := "hunter2secret set password\n"; printed != want || err != nil {
		t.Errorf("it ran %q and ended with %v, want %q", printed, err, want)
	}
}
