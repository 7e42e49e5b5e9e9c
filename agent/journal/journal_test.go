package journal

import (
	"os"
	"testing"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/volumes/files"
)

func TestTheNewestWholeNoteCounts(t *testing.T) {
	j, entry := Journal{Memory: t.TempDir(), Disk: t.TempDir()}, Entry{Pod: pod.Pod{ID: "p"}}
	notes := path(j.Memory, "p") + lifeSuffix
	note := func(write func(*Entry) error) {
		t.Helper()
		entry.Serial++
		entry.Pod.Life.Taken++
		if err := write(&entry); err != nil {
			t.Fatal(err)
		}
	}
	check := func() {
		t.Helper()
		if entries, err := j.Load(); err != nil || len(entries) != 1 || entries["p"].Pod.Life.Taken != entry.Pod.Life.Taken {
			t.Fatalf("want generation %d: %+v, %v", entry.Pod.Life.Taken, entries["p"], err)
		}
	}
	note(j.Note)
	for range 2000 {
		note(j.NoteLife)
	}
	check()
	if size, err := files.Append(notes, []byte("\n"+`{"serial": 9999, "life": {"ta`)); err != nil || size > 2*maxLifeBytes {
		t.Fatalf("the notes take %d bytes: %v", size, err)
	}
	check()
	note(j.NoteLife)
	check()
	note(j.Note)
	check()
	if err := j.Forget("p"); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(j.Memory); len(left) > 0 {
		t.Fatalf("%v are left", left)
	}
}
