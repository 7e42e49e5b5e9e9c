package e2e

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/client"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

func TestProblemsAreShownAndEachStartAndEndIsPostedOnce(t *testing.T) {
	z := start(t, "--allow-webhooks-to", "127.0.0.1/32", "--alert-delay", "300ms", "--silent-after", "10m")
	receiver := lab.NewAlertReceiver(t, must.Get(z.Host.Listen("tcp", "127.0.0.1:0")))
	set := z.CLIWithInput(receiver.URL+"/hunter2\n", "alerts", "set", "-")
	secret := strings.TrimSpace(set.Stdout)
	contains(t, set.Stderr, "Alerts go to "+receiver.URL+",")
	equal(t, "the test's exit code", z.CLI("alerts", "test").Code, 0)

	const small = `"limits": {"memory_mib": 32}`
	z.Apply(workload("crash", shell("c", "echo hunter2; exit 3")))
	z.Apply(workload("hog", shell("c", "(echo 1000 >/proc/self/oom_score_adj; exec tail /dev/zero); "+stay, small)))
	dump := func(script string) string {
		return with(workload("dump", shell("c", script, `"mounts": [{"volume": "data", "path": "/data"}]`),
			`"volumes": {"data": {"size_mib": 16}}`),
			`"kind": "job", "stateful": true, "settings": {"retries": 0}`)
	}
	z.Apply(dump("echo hunter2; cat /dev/zero >/data/all || exit 4"))
	want := []string{"crash_loop crash", "out_of_memory hog", "run_failed dump", "volume_filling dump.0.data"}
	seen := map[string]bool{}
	await := func(alertType api.AlertType) {
		t.Helper()
		for missing := slices.Clone(want); len(missing) > 0; {
			alert := receiver.Next(secret)
			if seen[alert.ID] { // control was killed before it had recorded the delivery
				continue
			}
			seen[alert.ID] = true
			equal(t, "a pod's output in an alert", strings.Count(fmt.Sprint(alert), "hunter2"), 0)
			for _, p := range alert.Problems {
				if p.Namespace == "" || p.Code == api.ProblemRolloutStalled { // these depend on the machine's disk, kernel and speed
					continue
				}
				i := slices.Index(missing, string(p.Code)+" "+p.Name)
				if i < 0 || alert.Type != alertType {
					z.Fatalf("got %+v while waiting for %s of %v", alert, alertType, missing)
				}
				contains(t, alert.Text, p.Subject()+": "+string(p.Code))
				missing = slices.Delete(missing, i, i+1)
			}
		}
	}
	await(api.AlertStarted)

	z.Kill(lab.Control)
	waitOutput(z, "ready", "node", "list")
	heading, table, _ := strings.Cut(z.CLI("status").Stdout, "\nNAME ")
	contains(t, heading, "default/crash, crash_loop for ", "exited with code 4", "of its 16 MiB are used", "limits.memory_mib")
	contains(t, table, "dump ")
	contains(t, z.CLI("status", "dump").Stdout, "2 problems:\n  default/dump, run_failed", "\n  default/dump.0.data, volume_filling")
	contains(t, z.CLI("status", "--json").Stdout, `"code": "run_failed"`, `"workloads": [`)
	contains(t, z.CLI("problems").Stdout, "out_of_memory")
	metrics := must.Get(z.Client.Open(t.Context(), api.GetMetrics.Endpoint, client.At(), nil))
	defer metrics.Close()
	contains(t, string(must.Get(io.ReadAll(metrics))), `zero_problem{code="run_failed",name="dump",namespace="default"} 1`)

	z.Apply(workload("crash", shell("c", stay)))
	z.Apply(workload("hog", shell("c", stay, small)))
	z.Apply(dump("rm /data/all; sync"))
	await(api.AlertEnded)
	contains(t, z.CLI("alerts", "remove").Stdout+z.CLI("alerts", "show").Stdout, "nowhere now", "Alerts go nowhere.")
}
