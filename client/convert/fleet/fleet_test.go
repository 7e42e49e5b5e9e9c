package fleet

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	udiff "github.com/aymanbagabas/go-udiff"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/client/convert/compose"
	"github.com/zero/zero/client/specfile"
	"github.com/zero/zero/internal/must"
)

var update = flag.Bool("update", false, "write what the conversions give into testdata")

var holdsPassword = compose.PasswordTest()

// describe gives the refusals, or else the notes and all that is written, which must pass as specs.
func describe(t *testing.T, resources []byte) (string, error) {
	input, dir := filepath.Join(t.TempDir(), "fleet.yaml"), t.TempDir()
	must.Do(t, os.WriteFile(input, resources, 0o644))
	stack, err := Convert(Options{Paths: []string{input}, HoldsPassword: holdsPassword})
	if err != nil {
		return "", err
	}
	var out strings.Builder
	list := func(title string, remarks convert.Remarks) {
		for _, remark := range remarks {
			for _, key := range remark.Keys {
				fmt.Fprintf(&out, "%s %s: %.60s\n", title, key, remark.Message)
			}
		}
	}
	if len(stack.Refusals) > 0 {
		list("refused", stack.Refusals)
		return out.String(), nil
	}
	list("noted", stack.Notes)
	for _, name := range must.Get(stack.Write(dir)) {
		if name != convert.SetupScript && !strings.HasSuffix(name, ".gitignore") {
			fmt.Fprintf(&out, "## %s\n%s\n", name, strings.TrimSpace(string(must.Get(os.ReadFile(filepath.Join(dir, name))))))
		}
	}
	for _, document := range must.Get(specfile.Read(dir)).Documents {
		if len(document.Faults) > 0 {
			t.Errorf("%s: %v", document.Label(), document.Faults)
		}
	}
	return out.String(), nil
}

// Each archive has resources, and then the result.
func TestResources(t *testing.T) {
	for _, name := range must.Get(filepath.Glob("testdata/*.txtar")) {
		t.Run(filepath.Base(name), func(t *testing.T) {
			archive := must.Get(txtar.ParseFile(name))
			got, want := must.Get(describe(t, archive.Files[0].Data)), &archive.Files[1]
			if *update {
				want.Data = []byte(got)
				must.Do(t, os.WriteFile(name, txtar.Format(archive), 0o644))
			}
			if got != string(want.Data) {
				t.Error(udiff.Unified("want", "got", string(want.Data), got))
			}
		})
	}
}

func FuzzResources(f *testing.F) {
	for _, name := range must.Get(filepath.Glob("testdata/*.txtar")) {
		f.Add(must.Get(txtar.ParseFile(name)).Files[0].Data)
	}
	f.Fuzz(func(t *testing.T, resources []byte) {
		if described, err := describe(t, resources); err == nil && described == "" {
			t.Error("it was neither converted nor refused")
		}
	})
}
