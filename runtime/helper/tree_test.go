package helper

import (
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/zero/zero/internal/must"
)

func TestAShellIsKilledBeforeTheChildThatItWaitsFor(t *testing.T) {
	shell := exec.CommandContext(t.Context(), "sh", "-c", "sleep 100 & echo $!; wait")
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	out := must.Get(shell.StdoutPipe())
	must.Do(t, shell.Start())
	parent, child := shell.Process.Pid, 0
	t.Cleanup(func() {
		_ = syscall.Kill(-parent, syscall.SIGKILL)
		_ = shell.Wait()
	})
	must.Get(fmt.Fscan(out, &child))

	var order []int
	// /proc is listed by name, so 100 comes before 99.
	Tree{Session: parent, Mark: 1}.Kill(0, func() []int { return []int{child, parent} }, func(pid int) { order = append(order, pid) })
	if len(order) < 2 || !slices.Equal(order[:2], []int{parent, child}) {
		t.Errorf("the shell is %d and its child %d, and they are killed as %v", parent, child, order)
	}
}
