package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

const manyLines = 200_000

// counting prints 1, waits for /dev/shm/go, counts on to manyLines into a log that keeps a tenth of them, and then runs a script.
func counting(name, then string, more ...string) string {
	script := fmt.Sprintf("echo 1; until [ -e /dev/shm/go ]; do sleep 0.1; done; seq 2 %d; %s", manyLines, then)
	return strings.Replace(shellSpec(name, script, more...), `"memory_mib": 32`, `"memory_mib": 32, "log_mib": 1`, 1)
}

// wantEveryLine checks that output has each line of counting in its place, or a notice with a cause that counts it.
func wantEveryLine(t *testing.T, output, cause string) {
	t.Helper()
	wantIn(t, output, cause)
	next := 1
	for line := range strings.Lines(output) {
		var missing int
		if _, err := fmt.Sscanf(line, "zero: %d line", &missing); err == nil {
			next += missing
		} else if number, err := strconv.Atoi(strings.TrimSpace(line)); err == nil {
			if number != next {
				t.Fatalf("the line %d comes where %d should, with no notice", number, next)
			}
			next++
		}
	}
	if next != manyLines+1 {
		t.Fatalf("%d of %d lines are accounted for", next-1, manyLines)
	}
}

// stall has a follower that has printed the first line read nothing more until the last is in the log.
func (c cluster) stall(follower *process, name string) {
	follower.sees("\n")
	lab.Signal(c.t, follower.cmd.Process.Pid, syscall.SIGSTOP)
	c.zero(0, "", "exec", name, "--", "touch", "/dev/shm/go")
	c.Eventually(func() error {
		if last := c.CLI("logs", name, "--tail", "1"); last.Stdout != fmt.Sprintln(manyLines) {
			return fmt.Errorf("the log ends with %+v", last)
		}
		return nil
	})
	lab.Signal(c.t, follower.cmd.Process.Pid, syscall.SIGCONT)
}

func TestALogGivesBackWhatWasWrittenOrSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	started := lab.StartCluster(t, lab.ClusterOptions{Nodes: [][]string{nil}, DiskMiB: 512})
	started.Push(lab.Busybox(t))
	const rotated, lastLine = "limits.log_mib", "\n200000\n"
	run := func(name string, test func(*testing.T, cluster)) {
		t.Run(name, func(t *testing.T) { test(t, cluster{started.Zero.For(t), t}) })
	}
	run("a slow follower, and later readers", func(t *testing.T, c cluster) {
		c.deploy(0, counting("slow", "exec sleep 600"))
		follower := piped(t, c.Command("logs", "slow", "-f"))
		c.stall(follower, "slow")
		wantEveryLine(t, follower.sees(lastLine).interrupt().exits(0), "") // the buffers on the way may have taken all of it
		wantEveryLine(t, piped(t, c.Command("logs", "slow")).exits(0), rotated)
		wantText(t, c.zero(0, "", "logs", "slow", "--tail", "2").Stderr, "")
		var first api.LogLine
		text, _, _ := strings.Cut(c.zero(0, "", "logs", "slow", "--json").Stdout, "\n")
		must.Do(t, json.Unmarshal([]byte(text), &first))
		if first.Missing == nil || *first.Missing != (api.LogGap{Lines: first.Number - 1, Reason: api.GapRotated}) {
			t.Errorf("--json starts with %s", text)
		}
	})
	run("a follower that is cut off", func(t *testing.T, c cluster) {
		c.deploy(0, counting("cut", "exec sleep 600"))
		follower := piped(t, c.Command("logs", "cut", "-f")).sees("1\n")
		lab.Signal(t, follower.cmd.Process.Pid, syscall.SIGSTOP)
		c.Kill(lab.Control)
		started.For(t).StartControl()
		c.Eventually(func() error {
			if result := c.CLI("exec", "cut", "--", "true"); result.Code != 0 {
				return errors.New(result.Stderr)
			}
			return nil
		})
		c.stall(follower, "cut")
		wantEveryLine(t, follower.sees(lastLine).interrupt().exits(0), rotated)
	})
	run("a wait for a run", func(t *testing.T, c cluster) {
		job := strings.Replace(counting("job", "", `"kind": "job"`), "echo 1;", "echo 1; touch /dev/shm/go;", 1)
		c.deploy(0, job, "--json")
		again := c.Command("apply", "-", "--wait")
		again.Stdin = strings.NewReader(job)
		wantEveryLine(t, piped(t, again).exits(0), rotated)
	})
	run("a wait for a run whose node is away", func(t *testing.T, c cluster) {
		job := shellSpec("away", "echo the result", `"kind": "job"`)
		c.deploy(0, job, "--json")
		node := started.Nodes[0]
		node.For(t).Kill(lab.Agent)
		again := c.Command("apply", "-", "--wait")
		again.Stdin = strings.NewReader(job)
		waiter := piped(t, again).sees("is not connected")
		node.StartAgent()
		output := waiter.exits(0)
		wantIn(t, output, "\nthe result\n")
		wantNotIn(t, output, "not complete")
	})
	run("bytes that are not UTF-8", func(t *testing.T, c cluster) {
		wantIn(t, c.deploy(0, shellSpec("latin", `printf 'caf\351\n'`, `"kind": "job"`)).Stdout, "\ncaf\xe9\n")
	})
	run("a full disk", func(t *testing.T, c cluster) {
		c.deploy(0, counting("full", "while seq 1000; do sleep 0.1; done"))
		follower := piped(t, c.Command("logs", "full", "-f")).sees("1\n")
		c.zero(0, "", "exec", "full", "--", "sync", "-f", "/") // a layer whose dirty pages find no room restarts its container
		started.Nodes[0].For(t).FillDisk()
		c.zero(0, "", "exec", "full", "--", "touch", "/dev/shm/go")
		c.Eventually(func() error {
			if strings.Contains(follower.text(), "disk is full") {
				return nil
			}
			started.Nodes[0].For(t).FillDisk() // the layers of earlier pods may have been freed since
			return errors.New("the follower has not been told that the disk is full")
		})
		follower.interrupt().exits(0)
	})
}
