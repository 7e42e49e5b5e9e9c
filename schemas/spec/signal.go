package spec

import (
	"slices"
	"strconv"
	"strings"
)

// linuxSignals is indexed by signal number, which amd64 and arm64 agree on.
var linuxSignals = []string{
	"", "SIGHUP", "SIGINT", "SIGQUIT", "SIGILL", "SIGTRAP", "SIGABRT", "SIGBUS", "SIGFPE", "SIGKILL", "SIGUSR1",
	"SIGSEGV", "SIGUSR2", "SIGPIPE", "SIGALRM", "SIGTERM", "SIGSTKFLT", "SIGCHLD", "SIGCONT", "SIGSTOP", "SIGTSTP",
	"SIGTTIN", "SIGTTOU", "SIGURG", "SIGXCPU", "SIGXFSZ", "SIGVTALRM", "SIGPROF", "SIGWINCH", "SIGIO", "SIGPWR", "SIGSYS",
}

const (
	realTimeMin = 34 // as glibc, and so images, count
	realTimeMax = 64
)

// SignalName is the name of a Linux signal, or "" if there is none.
func SignalName(number int) string {
	switch {
	case number > 0 && number < len(linuxSignals):
		return linuxSignals[number]
	case number == realTimeMin:
		return "SIGRTMIN"
	case number > realTimeMin && number <= realTimeMax:
		return "SIGRTMIN+" + strconv.Itoa(number-realTimeMin)
	}
	return ""
}

// SignalNumber is the inverse of SignalName. It gives 0 for an unknown name.
func SignalNumber(name string) int {
	if offset, ok := strings.CutPrefix(name, "SIGRTMIN"); ok {
		n, _ := strconv.Atoi(offset)
		if SignalName(realTimeMin+n) == name {
			return realTimeMin + n
		}
	}
	return max(slices.Index(linuxSignals, name), 0)
}
