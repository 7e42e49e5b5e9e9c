package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// debug runs a debugger's program, and returns its exit code. It adopts and reaps the program's orphans,
// since the container's PID 1 would keep them as zombies, or take their deaths for crashes of its own children.
func debug(lifeline string, argv []string) int {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		fail(err)
	}
	fifo, err := os.OpenFile(lifeline, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		fail(err)
	}
	hungUp := make(chan struct{})
	go func() { // it ends with the process
		_, _ = io.Copy(io.Discard, fifo)
		close(hungUp)
	}()
	if len(argv) == 0 {
		argv = []string{shell()}
	}
	_, exits := catchSignals() // none is passed on: a terminal signals the program itself
	reserveThreads()
	child := startAsFirstToKill(find(argv[0]), argv)
	defer killDescendants()
	for {
		select {
		case <-hungUp:
			return 128 + int(syscall.SIGHUP)
		case <-exits:
			if code, exited := reapAll(child); exited {
				return code
			}
		}
	}
}

// reserveThreads leaves Go's runtime more idle threads than it can come to need.
// It crashes if it cannot make one, as when the program has reached the limit on processes.
func reserveThreads() {
	const threads = 5
	runtime.GOMAXPROCS(1)
	var locked, done sync.WaitGroup
	locked.Add(threads)
	for range threads {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}

func shell() string {
	if _, err := exec.LookPath("bash"); err == nil {
		return "bash"
	}
	return "sh"
}

// startAsFirstToKill starts a program that the kernel kills for memory before zero-init, and before any pod's process.
func startAsFirstToKill(path string, argv []string) (child int) {
	const file = "/proc/self/oom_score_adj"
	own, err := os.ReadFile(file)
	if err == nil {
		err = os.WriteFile(file, []byte("1000"), 0)
	}
	if err != nil {
		fail(err)
	}
	child = start(path, argv)
	_ = os.WriteFile(file, own, 0) // going back needs no privilege
	return child
}

// killDescendants returns once none is left. It reaps only when it finds no new one, so that a fork bomb gets no process IDs back.
func killDescendants() {
	for killed := map[int]bool{}; ; time.Sleep(time.Millisecond) {
		before := len(killed)
		for _, pid := range othersInCgroup() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			killed[pid] = true
		}
		if len(killed) > before {
			continue
		}
		reapAll(0)
		if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); errors.Is(err, syscall.ECHILD) {
			return
		}
	}
}

func othersInCgroup() (pids []int) {
	own, _ := os.ReadFile("/proc/self/cgroup")
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		if cgroup, err := os.ReadFile("/proc/" + entry.Name() + "/cgroup"); err == nil && string(cgroup) == string(own) {
			pids = append(pids, pid)
		}
	}
	return pids
}
