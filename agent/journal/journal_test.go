package journal

import (
	"os"
	"strings"
	"testing"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/schemas/spec"
)

func TestTheNewestWholeNoteCounts(t *testing.T) {
	j, entry := Journal{Memory: t.TempDir(), Disk: t.TempDir()}, Entry{Pod: pod.Make("p", 1, spec.Pod{})}
	lives := Lives{Journal: j}
	defer lives.Close()
	notes := path(j.Memory, "p") + lifeSuffix
	note := func(write func(*Entry) error) {
		t.Helper()
		entry.Serial++
		entry.Pod.Lifecycle.Taken++
		if err := write(&entry); err != nil {
			t.Fatal(err)
		}
	}
	check := func() {
		t.Helper()
		if entries, err := j.Load(); err != nil || len(entries) != 1 || entries["p"].Pod.Lifecycle.Taken != entry.Pod.Lifecycle.Taken {
			t.Fatalf("want generation %d: %+v, %v", entry.Pod.Lifecycle.Taken, entries["p"], err)
		}
	}
	note(j.Save)
	for range 2000 {
		note(lives.Note)
	}
	check()
	kept, err := os.ReadFile(notes)
	if err != nil || len(kept) > 2*maxLifeBytes ||
		os.WriteFile(notes, append(kept, "\n"+`{"serial": 9999, "life": {"ta`...), 0o600) != nil {
		t.Fatalf("the notes take %d bytes: %v", len(kept), err)
	}
	check()
	open := lives.file
	lives.Close() // as when the agent dies
	if open.Close() == nil {
		t.Fatal("the notes' file is left open")
	}
	note(lives.Note)
	check()
	note(lives.Note)
	check()
	note(j.Save)
	check()
	if err := j.Forget("p"); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(j.Memory); len(left) > 0 {
		t.Fatalf("%v are left", left)
	}
}

func TestAnEntryWithoutItsSpecIsRefused(t *testing.T) {
	j := Journal{Memory: t.TempDir(), Disk: t.TempDir()}
	if err := j.SaveDurably(&Entry{Pod: pod.Pod{ID: "p"}}); err != nil {
		t.Fatal(err)
	}
	if _, err := j.Load(); err == nil || !strings.Contains(err.Error(), "p.json names no spec") {
		t.Fatal(err)
	}
}
