package cli

import (
	"bytes"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// speaker says its host name and a number, from 1 up, and repeats the last as it stops.
const speaker = `trap 'echo $HOSTNAME end $n; exit 0' TERM; n=0; while :; do echo $HOSTNAME $((n += 1)); sleep 0.2 & wait; done`

// withPod adds members to the pod of a shellSpec.
func withPod(spec, members string) string {
	return strings.Replace(spec, `"pod": {`, `"pod": {`+members+", ", 1)
}

// seesLogs repeats zero logs until it prints some text.
func (c cluster) seesLogs(want string, args ...string) (result lab.Result) {
	c.t.Helper()
	c.Eventually(func() error {
		result = c.CLI(append([]string{"logs"}, args...)...)
		if !strings.Contains(result.Stdout, want) {
			return fmt.Errorf("zero logs %v lacks %q: %+v", args, want, result)
		}
		return nil
	})
	return result
}

func (c cluster) endedPod(name string, match func(api.EndedPod) bool) api.EndedPod {
	c.t.Helper()
	ended := c.WaitWorkload(name, "the pod is history", func(w api.Workload) bool { return slices.ContainsFunc(w.Ended, match) }).Ended
	return ended[slices.IndexFunc(ended, match)]
}

func TestLogsOutliveTheirPods(t *testing.T) {
	t.Parallel()
	started := lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil, nil}, DiskMiB: 2048})
	started.Push(lab.Busybox(t))
	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, cluster){
			"a crashed match": testCrashedMatch, "a rolled-back pod": testRolledBackPod, "a stopped unit": testStoppedUnit,
			"a run that was dropped": testDroppedRun, "a name that is used again": testReusedName,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, cluster{started.Zero.For(t), t})
			})
		}
	})
	t.Run("following", func(t *testing.T) { testFollowing(t, started.For(t)) })
}

func testCrashedMatch(t *testing.T, c cluster) {
	script := `echo waiting on $HOSTNAME; until [ -e /tmp/go ]; do sleep 0.1; done; printf 'the \033[2Jball is lost\n'; exit 7`
	c.Apply(withPod(shellSpec("arena", script, `"settings": {"pool": {"ready": 1, "max": 2}}`),
		`"restart": "never", "policy": {"ready_when": "probes"}`))
	c.WaitState("arena", api.WorkloadReady)
	key := lab.Call(c.Zero, api.Allocate, lab.At("arena"), api.NewAllocation{WaitSeconds: 60}).Unit.Key
	c.CLI("exec", "arena", "--unit", key, "--", "touch", "/tmp/go") // the crash may end it
	c.endedPod("arena", func(pod api.EndedPod) bool { return pod.Unit == key && pod.Failed })
	c.WaitUnits("arena", "the unit is gone", func(units []api.Unit) bool {
		return !slices.ContainsFunc(units, func(u api.Unit) bool { return u.Key == key })
	})

	wantIn(t, c.zero(0, "", "status", "arena").Stdout, key+", revision 1", "exited with code 7", `| the \x1b[2Jball is lost`)
	wantIn(t, c.zero(0, "", "logs", "arena", "--unit", key, "-f").Stdout, "waiting on arena-"+key+"\nthe \x1b[2Jball is lost\n")
	wantIn(t, onTerminal(t, c.Command("logs", "arena"), "NO_COLOR=1").exits(0), key+` | the \x1b[2Jball is lost`)
	wantIn(t, c.zero(1, "", "logs", "arena", "--unit", "never-was").Stderr, `no unit "never-was"`)
	wantNotIn(t, c.zero(0, "", "events", "arena", "--json").Stdout, "ball is lost")
}

func testRolledBackPod(t *testing.T, c cluster) {
	c.deploy(0, shellSpec("shop", "echo good; exec sleep 600"))
	wantIn(t, c.zero(1, "", "logs", "shop", "--previous").Stderr, "ended run")
	c.Apply(shellSpec("shop", "echo starting; echo no database; exit 3"))
	c.WaitUnit("shop", "it has crashed twice", func(u api.Unit) bool {
		return len(u.Containers) > 0 && u.Containers[0].Restarts > 0 && u.Containers[0].State == api.ContainerWaiting
	})
	wantIn(t, c.zero(0, "", "logs", "shop", "--previous").Stdout, "starting\nno database\n")
	c.zero(0, "", "rollback", "shop", "--yes")
	bad := c.endedPod("shop", func(pod api.EndedPod) bool { return pod.Revision == 2 })
	wantIn(t, c.zero(0, "", "logs", "shop", "--unit", bad.Unit).Stdout, "starting\nno database\nstarting\nno database\n")
	if last := c.zero(0, "", "logs", "shop", "--unit", bad.Unit, "--previous").Stdout; strings.Count(last, "starting") > 1 {
		t.Errorf("--previous printed more than one run: %q", last)
	}
	wantIn(t, c.zero(0, "", "status", "shop").Stdout, bad.Unit+", revision 2")
}

func testStoppedUnit(t *testing.T, c cluster) {
	c.deploy(0, shellSpec("box", `printf 'caf\351\n'; exec sleep 600`, `"settings": {"replicas": 0}`))
	c.zero(0, "", "unit", "start", "box", "mine", "--wait")
	following := piped(t, c.Command("logs", "box", "--unit", "mine", "-f")).sees("\n")
	c.zero(0, "", "unit", "stop", "box", "mine", "--wait")
	wantText(t, following.exits(0), "caf\xe9\n")
	stopped := c.endedPod("box", func(pod api.EndedPod) bool { return !pod.Failed })
	wantText(t, c.zero(0, "", "logs", "box", "--unit", "mine", "--since", "1d").Stdout, "caf\xe9\n")
	wantText(t, c.zero(0, "", "logs", "box", "--since", stopped.EndedAt.Format(time.RFC3339Nano)).Stdout, "")
	c.zero(0, "", "unit", "start", "box", "mine", "--wait")
	c.seesLogs("mine | caf\xe9\nmine | caf\xe9\n", "box", "--prefix")
	wantText(t, c.zero(0, "", "logs", "box", "--previous").Stdout, "caf\xe9\n")
}

func testDroppedRun(t *testing.T, c cluster) {
	nightly := func(script string) string {
		return shellSpec("dump", script, `"kind": "cron_job"`, `"settings": {"schedule": "0 0 29 2 *", "keep_runs": 1, "retries": 1}`)
	}
	c.Apply(nightly("echo no space; exit 9"))
	wantText(t, c.zero(9, "", "run", "dump", "--wait").Stdout, "no space\nno space\n")
	failed := c.Units("dump")[0].Key
	c.Apply(nightly("echo dumped"))
	wantText(t, c.zero(0, "", "run", "dump", "--wait").Stdout, "dumped\n")
	c.WaitUnits("dump", "one run is kept", func(units []api.Unit) bool { return len(units) == 1 })
	wantIn(t, c.zero(0, "", "status", "dump").Stdout, failed+", revision 1", "exited with code 9", "| no space")
	wantText(t, c.zero(0, "", "logs", "dump", "--unit", failed).Stdout, "no space\nno space\n")
	wantText(t, c.zero(0, "", "logs", "dump", "-f").Stdout, "no space\nno space\ndumped\n")
	wantText(t, c.zero(0, "", "logs", "dump", "--tail", "2").Stdout, "no space\ndumped\n")
	wantText(t, c.zero(0, "", "logs", "dump", "--previous").Stdout, "dumped\n")
}

func testReusedName(t *testing.T, c cluster) {
	daemon := func(word string) string {
		return shellSpec("app", "echo "+word+"; exec sleep 600", `"kind": "daemon"`, `"namespace": "team"`)
	}
	c.zero(0, "", "namespace", "create", "team")
	c.deploy(0, daemon("theirs"))
	c.seesLogs("theirs\ntheirs\n", "app", "-n", "team")
	theirs := c.Workload("team/app").ID
	c.Delete("team/app")
	wantText(t, c.zero(0, "", "logs", "app", "-n", "team").Stdout, "theirs\ntheirs\n")
	c.zero(0, "", "namespace", "delete", "team")
	c.zero(0, "", "namespace", "create", "team")
	wantIn(t, c.zero(1, "", "logs", "app", "-n", "team").Stderr, "no workload")
	c.deploy(0, daemon("ours"))
	wantText(t, c.seesLogs("ours\nours\n", "app", "-n", "team").Stdout, "ours\nours\n")

	query := bytes.NewReader(must.Get(json.Marshal(api.LogQuery{WorkloadID: theirs, Node: "n1"})))
	body := must.Get(c.Client.Open(t.Context(), api.ReadLogs.Endpoint, lab.At("team/app"), query))
	defer body.Close()
	wantText(t, string(must.Get(io.ReadAll(body))), `{"start":{"logs":0,"cursors":{}}}`+"\n"+`{"caught_up":true}`+"\n")
}

func testFollowing(t *testing.T, started *lab.Cluster) {
	c := cluster{started.Zero, t}
	c.Apply(strings.Replace(shellSpec("chat", speaker, `"stateful": true`), `"SIGKILL"`, `"SIGTERM"`, 1))
	follower := piped(t, c.Command("logs", "chat", "-f", "--json"))
	// hears waits for a line from each present pod that was written after now.
	hears := func() {
		t.Helper()
		units, now := c.WaitState("chat", api.WorkloadReady), time.Now()
		c.Eventually(func() error {
			lines := parseLogLines(t, follower.text())
			for _, u := range units {
				if !slices.ContainsFunc(lines, func(line api.LogLine) bool {
					return line.Pod == u.Pod && line.Time.After(now) && line.Text != ""
				}) {
					return fmt.Errorf("nothing new from the unit %s", u.Key)
				}
			}
			return nil
		})
	}
	hears()
	c.Scale("chat", 2)
	hears()
	units := c.Units("chat")
	if units[0].Node == units[1].Node {
		t.Fatalf("both units are on %s", units[0].Node)
	}
	away := started.NodeOf(units[1])
	away.For(t).Kill(lab.Agent)
	partial := c.zero(1, "", "logs", "chat")
	wantIn(t, partial.Stdout, "chat-0 1\n")
	wantIn(t, partial.Stderr, "not complete", "node "+away.Name)
	follower.sees(`"reason":"unreachable"`)
	away.StartAgent()
	hears()
	c.Kill(lab.Control)
	started.StartControl()
	hears()
	c.zero(0, "", "restart", "chat")
	c.WaitUnit("chat", "a pod is replaced", func(u api.Unit) bool {
		return u.State == api.UnitReady && u.Pod != units[0].Pod && u.Pod != units[1].Pod
	})
	c.Delete("chat")

	followed := slices.DeleteFunc(parseLogLines(t, follower.exits(0)), func(line api.LogLine) bool {
		return line.Missing != nil && line.Missing.Reason == api.GapUnreachable
	})
	counts := map[string]int{}
	for _, line := range followed {
		counts[line.Pod]++
		if n := counts[line.Pod]; line.Missing != nil ||
			line.Text != fmt.Sprintf("chat-%s %d", line.Unit, n) && line.Text != fmt.Sprintf("chat-%s end %d", line.Unit, n-1) {
			t.Fatalf("the line %d of its pod is %+v", n, line)
		}
	}
	kept := parseLogLines(t, c.zero(0, "", "logs", "chat", "--json").Stdout)
	byTime := func(a, b api.LogLine) int { return a.Time.Compare(b.Time) }
	if len(kept) != len(followed) || len(counts) < 3 || !slices.IsSortedFunc(kept, byTime) {
		t.Fatalf("%d lines of %d pods were followed, and these are kept: %+v", len(followed), len(counts), kept)
	}
	if tail := parseLogLines(t, c.zero(0, "", "logs", "chat", "--json", "--tail", "9").Stdout); !reflect.DeepEqual(tail,
		kept[max(0, len(kept)-9):]) {
		t.Errorf("the tail is %+v, of %+v", tail, kept)
	}

	away.For(t).Kill(lab.Agent) // it has only history now
	past := c.zero(0, "", "logs", "chat")
	wantIn(t, past.Stderr, "lines may be missing", "node "+away.Name)
	// A replaced pod may have moved to the other node.
	wantNotIn(t, c.zero(0, "", "logs", "chat", "--json").Stdout, units[1].Pod)
}

// parseLogLines passes over a last line that is not whole.
func parseLogLines(t *testing.T, text string) (lines []api.LogLine) {
	t.Helper()
	for record := range strings.Lines(text[:strings.LastIndexByte(text, '\n')+1]) {
		var line api.LogLine
		must.Do(t, json.Unmarshal([]byte(record), &line))
		lines = append(lines, line)
	}
	return lines
}

func TestALongLineIsNotBrokenByAnotherUnits(t *testing.T) {
	out, notes := new(strings.Builder), new(strings.Builder)
	printer := &logPrinter{app: &app{out: &screen{capture: out}, notes: &screen{capture: notes}}, prefix: true}
	for _, chunk := range []api.LogChunk{
		{Pod: "a", Text: "a long"}, {Pod: "b", Text: "one\ntwo\n"}, {Pod: "a", Text: " line\nnext\n"},
		{Pod: "b", Text: "cut"}, {Pod: "b", Missing: &api.LogGap{Lines: 2, Reason: api.GapRotated}, Text: "off\n"},
		{Pod: "a", Text: "open"},
	} {
		chunk.Unit, chunk.Stream = chunk.Pod, "stdout"
		must.Do(t, printer.Write(&chunk))
	}
	printer.close()
	wantText(t, out.String(), "b | one\nb | two\na | a long line\na | next\nb | cut\nb | off\na | open")
	wantIn(t, notes.String(), "2 lines missing here (unit b)")
}
