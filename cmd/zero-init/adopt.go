package main

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// adopt runs, on the node, an OCI runtime that leaves a process behind in a container. It passes descriptors 0 to 4 on, and then writes
// a byte to descriptor 5, which is 0 if the runtime has succeeded. It stays to reap that process unless systemd will: a container cannot
// end before all its processes are reaped, and the PID 1 of a node that is itself a container may reap none.
func adopt(argv []string) {
	const report = 5
	unix.CloseOnExec(report)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		fail(err)
	}
	child, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Files: []uintptr{0, 1, 2, 3, 4}})
	if err != nil {
		fail(err)
	}
	for fd := range report {
		unix.Close(fd)
	}
	first, _ := os.ReadFile("/proc/1/comm")
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if errors.Is(err, syscall.ECHILD) {
			return
		}
		if pid != child {
			continue
		}
		code := byte(0)
		if !status.Exited() || status.ExitStatus() != 0 {
			code = 1
		}
		_, _ = unix.Write(report, []byte{code}) // the agent may have gone
		if string(first) == "systemd\n" {
			return
		}
	}
}
