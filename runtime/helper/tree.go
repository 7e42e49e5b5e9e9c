package helper

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Tree is the processes that a command has started: those in its session, those with its mark, and the descendants of both.
//
// A daemon leaves both its session and its parent, hence the mark. That is the soft limit on file locks, which Linux has long ignored.
// Children inherit it, also through env -i, and anyone can read it. A cgroup would be exact, but a move into one takes 10 ms.
type Tree struct {
	// Session is the command's process id, as the container numbers it.
	Session int
	Mark    uint64
}

// markChildren gives a mark to the children that are forked until unmark is called. Under a low hard limit they go without.
func markChildren(mark uint64) (unmark func()) {
	var usual unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &usual) != nil {
		return func() {}
	}
	_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark, Max: usual.Max})
	return func() { _ = unix.Setrlimit(unix.RLIMIT_LOCKS, &usual) }
}

// Kill kills the tree's processes among some candidates, until it finds no new one.
// A parent goes before its children, or a shell could see its child end, run its next line and exit with 0.
// Depth is how many PID namespaces the container's lies below that of /proc.
func (t Tree) Kill(depth int, candidates func() []int, kill func(pid int)) {
	const maxRounds = 100
	killed := map[int]bool{}
	for range maxRounds {
		parentOfMember, children := map[int]int{}, map[int][]int{}
		for _, pid := range candidates() {
			parent, member := t.inspect(pid, depth)
			children[parent] = append(children[parent], pid)
			if member || killed[pid] {
				parentOfMember[pid] = parent
			}
		}
		var found []int
		for pid, parent := range parentOfMember {
			if _, isBelowMember := parentOfMember[parent]; !isBelowMember {
				found = append(found, pid)
			}
		}
		before := len(killed)
		for i := 0; i < len(found); i++ {
			found = append(found, children[found[i]]...)
			delete(children, found[i])
			kill(found[i])
			killed[found[i]] = true
		}
		if len(killed) == before {
			return
		}
	}
}

func (t Tree) inspect(pid, depth int) (parent int, member bool) {
	dir := "/proc/" + strconv.Itoa(pid)
	status, _ := os.ReadFile(dir + "/status") // it may have ended
	parent, _ = strconv.Atoi(wordAfter(status, "\nPPid:", 0))
	if t.Session > 1 && wordAfter(status, "\nNSsid:", depth) == strconv.Itoa(t.Session) {
		return parent, true
	}
	limits, _ := os.ReadFile(dir + "/limits")
	return parent, wordAfter(limits, "\nMax file locks", 0) == strconv.FormatUint(t.Mark, 10)
}

func wordAfter(text []byte, label string, index int) string {
	_, rest, _ := strings.Cut(string(text), label)
	line, _, _ := strings.Cut(rest, "\n")
	if words := strings.Fields(line); index < len(words) {
		return words[index]
	}
	return ""
}

func otherProcesses() (pids []int) {
	entries, _ := os.ReadDir("/proc") // the agent kills what this misses
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}
