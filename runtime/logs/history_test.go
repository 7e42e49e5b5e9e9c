package logs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/api"
)

// loadHistory starts as an agent does.
func loadHistory(dir string) *History {
	h := NewHistory(dir)
	h.load(func(name string) bool { return name == "assigned" })
	return h
}

// withdraw adds a pod that wrote its id and some KiB at a second.
func withdraw(t *testing.T, h *History, owner Owner, id string, second, kib int) {
	p := newPod(t, h.dir, id, 4<<20)
	for range kib / 32 {
		p.say(second, strings.Repeat(strings.Repeat("x", 1023-textAt)+"\n", 32))
	}
	p.say(second, id+"\n").end().Owner = owner
	h.Keep(*p.Pod, at(second))
}

// summary is a workload's history without its filler.
func summary(t *testing.T, h *History, owner Owner, unit string) string {
	words := strings.Fields(strings.ReplaceAll(merged(t, api.LogQuery{Unit: unit}, h.Of(owner)...), "x", ""))
	return strings.ReplaceAll(strings.Join(words, " "), "> ", ">")
}

func TestHistoryLastsSevenDaysThroughRestarts(t *testing.T) {
	dir, web, roomy := t.TempDir(), Owner{"ns", "w", "web", false}, diskSpace{1 << 40, 1 << 40}
	h := loadHistory(dir)
	withdraw(t, h, web, "b", 0, 0)
	withdraw(t, h, web, "a", 60, 0)
	newPod(t, dir, "assigned", 1<<20)
	newPod(t, dir, "orphan", 1<<20)
	must.Do(t, os.WriteFile(filepath.Join(newPod(t, dir, "newer", 1<<20).Dir, podFile), []byte(`{"format": 2}`), 0o600))
	left := func() (names []string) {
		for _, entry := range must.Get(os.ReadDir(dir)) {
			names = append(names, entry.Name())
		}
		return names
	}

	h = loadHistory(dir)
	h.prune(at(-1).Add(api.KeepLogsFor), roomy)
	wantEqual(t, summary(t, h, web, ""), "b a")
	wantEqual(t, summary(t, h, Owner{"later", "w", "web", false}, ""), "")
	h.prune(at(0).Add(api.KeepLogsFor), roomy)
	wantEqual(t, summary(t, h, web, ""), "a")
	wantEqual(t, left(), []string{"a", "assigned", "newer"})
}

func TestANoisyWorkloadEvictsOnlyItsOwnHistory(t *testing.T) {
	dir, disk := t.TempDir(), diskSpace{total: 80 << 20, free: 60 << 20} // a share of 4 MiB
	quiet, noisy, neighbour := Owner{"ns", "q", "quiet", false}, Owner{"ns", "n", "noisy", false}, Owner{"other", "w", "web", false}
	h := loadHistory(dir)
	withdraw(t, h, quiet, "quiet", 0, 256)
	withdraw(t, h, neighbour, "neighbour", 1, 1024)
	for i := range 10 {
		withdraw(t, h, noisy, fmt.Sprint("n", i), 2+i, 1024)
		h.prune(at(20), disk)
	}
	for _, h := range []*History{h, loadHistory(dir)} {
		wantEqual(t, summary(t, h, quiet, ""), "quiet")
		wantEqual(t, summary(t, h, neighbour, ""), "neighbour")
		if got := summary(t, h, noisy, ""); !regexp.MustCompile(`^<0 evicted>(<\d+ evicted>n7 )?n8 n9$`).MatchString(got) {
			t.Errorf("the noisy workload has %q", got)
		}
		wantEqual(t, summary(t, h, noisy, "unit-n0"), "<0 evicted>")
		wantEqual(t, summary(t, h, noisy, "unit-n9"), "n9")
	}

	for i := range 30 { // nor does it help to spread the noise over many workloads
		withdraw(t, h, Owner{"ns", fmt.Sprint(i), "many", false}, fmt.Sprint("m", i), 20+i, 512)
	}
	h.prune(at(60), disk)
	wantEqual(t, summary(t, h, neighbour, ""), "neighbour")
	var used int64
	must.Do(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			used += info.Size()
		}
		return err
	}))
	if used > 4<<20 || used < 2<<20 {
		t.Errorf("history takes %d bytes of a share of 4 MiB", used)
	}
}

func TestAPodLargerThanTheShareKeepsItsLastLines(t *testing.T) {
	h, web := loadHistory(t.TempDir()), Owner{"ns", "w", "web", false}
	withdraw(t, h, web, "large", 0, 3500)
	h.prune(at(1), diskSpace{total: 40 << 20, free: 30 << 20})
	if got := summary(t, h, web, ""); !strings.HasSuffix(got, " evicted>large") {
		t.Errorf("it has %q", got)
	}
}

func TestHistoryIsKeptOnAFullDiskAndSavedLater(t *testing.T) {
	dir, web, roomy := t.TempDir(), Owner{"ns", "w", "web", false}, diskSpace{1 << 40, 1 << 40}
	must.Do(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=4k"))
	t.Cleanup(func() { must.Do(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	h := loadHistory(dir)
	withdraw(t, h, web, "a", 0, 0)
	wantEqual(t, len(h.unsaved), 1)
	wantEqual(t, summary(t, h, web, ""), "a")
	must.Do(t, unix.Mount("", dir, "", unix.MS_REMOUNT, "size=1m"))
	h.prune(at(1), roomy)
	wantEqual(t, summary(t, loadHistory(dir), web, ""), "a")
}
