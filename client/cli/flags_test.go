package cli

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

// verbs lists every command that does more than print help.
func verbs(parent *cobra.Command) (all []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Args != nil && !cmd.Hidden {
			all = append(all, cmd)
		}
		all = append(all, verbs(cmd)...)
	}
	return all
}

// firstExample gives the arguments of a verb's first example, with flags added before any --.
func firstExample(cmd *cobra.Command, flags ...string) []string {
	args := strings.Fields(regexp.MustCompile(`zero ([^|<>\n]*)`).FindStringSubmatch(cmd.Example)[1])
	if dash := slices.Index(args, "--"); dash >= 0 {
		return slices.Insert(args, dash, flags...)
	}
	return append(args, flags...)
}

// runInProcess is for command lines that are refused before they do anything.
func runInProcess(args []string) string {
	root := new(app).root()
	root.SetArgs(args)
	return fmt.Sprint(root.Execute())
}

func TestEveryVerbHonoursOrRefusesEachInheritedFlag(t *testing.T) {
	t.Parallel()
	// The server refuses every call and repeats its URL, so a verb's error shows which config and namespace it used.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusConflict)
		_ = json.MarshalWrite(w, api.ErrorBody{Error: api.Errorf(api.Conflict, "called %s", r.URL)})
	}))
	defer server.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	dir, config := t.TempDir(), must.Get(json.Marshal(api.ClientConfig{URL: server.URL, CA: string(authority), Token: "token"}))
	for name, text := range map[string]string{"named.json": string(config), "web.json": shellSpec("web", ""), "web.tar": "", "db.tar": ""} {
		must.Do(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	values := map[string]string{configFlag: "named.json", clusterFlag: "prod", namespaceFlag: "staging", jsonFlag: "true"}
	root := new(app).root()
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(inheritedFlags, flag.Name) {
			t.Errorf("every verb inherits --%s, and none can refuse it", flag.Name)
		}
	})
	for _, verb := range verbs(root) {
		var accepted []string
		for _, flag := range inheritedFlags {
			if given := "--" + flag + "=" + values[flag]; accepts(verb, flag) {
				if flag != clusterFlag { // it excludes --config, and takes the same path
					accepted = append(accepted, given)
				}
			} else {
				wantIn(t, runInProcess(firstExample(verb, given)), verb.CommandPath()+" does not take --"+flag)
			}
		}
		if !accepts(verb, configFlag) {
			// These give the namespace to specs or to a login, which their scripts check.
			if accepts(verb, namespaceFlag) && !slices.Contains([]string{"convert", "check", "login", "use"}, verb.Name()) {
				t.Errorf("%s takes a namespace, and calls no API", verb.CommandPath())
			}
			continue
		}
		if verb.Flags().Lookup("confirm") != nil {
			accepted = append(accepted, "--confirm=db.0.data")
		}
		if verb.Flags().Lookup("role") != nil { // each takes one namespace
			accepted = append(accepted, "--role=viewer")
		}
		if verb.CommandPath() == "zero backup list" { // only a volume's are of a namespace
			accepted = append(accepted, "db.0.data")
		}
		cmd := exec.Command("zero", firstExample(verb, accepted...)...)
		cmd.Dir, cmd.Stdin, cmd.Env = dir, strings.NewReader("input"), append(os.Environ(), "ZERO_CONFIG=missing.json")
		cmd.Env = append(cmd.Env, "E2B_API_KEY=e2b_"+strings.Repeat("0", 40))
		output, _ := cmd.CombinedOutput()
		var printed api.ErrorBody
		if err := json.Unmarshal(output, &printed); err != nil || !strings.Contains(printed.Error.Message, "called /v1/") {
			t.Errorf("%s ignores --json or --config: %s", verb.CommandPath(), output)
		}
		// top asks every node, and picks the namespace's pods from their answers. A token's roles are in the body.
		inBody := verb.CommandPath() == "zero token create"
		if accepts(verb, namespaceFlag) && verb.Name() != "top" && !inBody && !strings.Contains(string(output), "staging") {
			t.Errorf("%s ignores --namespace: %s", verb.CommandPath(), output)
		}
	}
}

func TestNoVerbTakesAnEmptyValueForNoFlag(t *testing.T) {
	t.Parallel()
	for _, verb := range verbs(new(app).root()) {
		check := func(flag *pflag.Flag) {
			got := runInProcess(firstExample(verb, "--"+flag.Name+"="))
			if !regexp.MustCompile(`is empty|invalid argument|does not take|none of the others|must all be set`).MatchString(got) {
				t.Errorf("%s --%s=: %s", verb.CommandPath(), flag.Name, got)
			}
		}
		verb.LocalFlags().VisitAll(check)
		verb.InheritedFlags().VisitAll(check)
	}
}
