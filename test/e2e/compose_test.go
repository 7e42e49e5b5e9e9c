package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestAComposeProjectRunsUneditedAndKeepsItsData(t *testing.T) {
	z := start(t)
	z.Push(lab.WordPress(t))
	z.Push(lab.MariaDB(t))
	z.Push(lab.Redis(t))
	project := filepath.Join(z.Host.Dir, "blog")
	must.Do(t, os.CopyFS(project, os.DirFS("testdata/blog")))
	must.Do(t, os.Rename(project+"/variables", project+"/.env"))
	run := func(script string) string {
		t.Helper()
		cmd := z.Host.Command("sh", "-ec", script)
		cmd.Dir = project
		cmd.Env = append(cmd.Env, "ZERO_CONFIG="+z.ConfigFile(), "PATH="+filepath.Dir(lab.Program(t))+":/usr/bin:/bin")
		printed, err := cmd.CombinedOutput()
		if err != nil {
			z.Fatalf("%s: %v:\n%s", script, err, printed)
		}
		return string(printed)
	}
	deploy := func(release string) {
		t.Helper()
		run(fmt.Sprintf("RELEASE=%s zero convert compose.yaml --out v%[1]s --volume-mib 128; sh v%[1]s/setup.sh; "+
			"zero apply v%[1]s --yes --timeout 5m", release))
	}
	inWordPress := func(command string) string { return run("zero exec wordpress -n blog -- " + command) }

	deploy("1")
	post := inWordPress(`php -r 'require "wp-load.php";
		echo wp_insert_post(["post_title" => "Moved", "post_content" => "to Zero", "post_status" => "publish"]);'`)
	inWordPress("cp " + lab.WordPressContent + "/uploads/logo.txt " + lab.WordPressContent + "/kept.txt")
	units := lab.Call(z, api.ListUnits, client.At("blog", "wordpress"), api.None{}).Units
	serves := func(want string) {
		t.Helper()
		z.Eventually(func() error {
			page, err := lab.Get(t.Context(), z.Host, fmt.Sprintf("http://%s:8080/?p=%s", units[0].Ports[0].Host, post))
			if err == nil && page != want {
				err = fmt.Errorf("the page is %q, want %q", page, want)
			}
			return err
		})
	}
	serves("Moved: to Zero, release 1 since 1")
	equal(t, "files with a password", run("grep -rl lab-only v1 | sort"),
		"v1/secrets/admin-password\nv1/secrets/db-password\nv1/secrets/redis-password\n")
	stored := run("zero get cache -n blog; zero get maria-db -n blog; zero get wordpress -n blog")
	if strings.Contains(stored, "lab-only") {
		t.Errorf("control has a password in a spec:\n%s", stored)
	}

	deploy("2")
	equal(t, "secrets that a second setup has replaced", run(`zero secret list -n blog --json | grep -c '"version": 2' || true`), "0\n")
	serves("Moved: to Zero, release 2 since 1")
	for _, name := range []string{"maria-db", "cache"} {
		equal(t, "the release of "+name, run("zero exec "+name+" -n blog -- sh -c 'echo $RELEASE'"), "2\n")
	}
	equal(t, "the file in the image's VOLUME", inWordPress("cat "+lab.WordPressContent+"/kept.txt"), "from the installer")
	run("zero plan v2 --exit-code")
}
