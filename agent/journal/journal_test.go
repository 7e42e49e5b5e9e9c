package journal

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/agent/pod"
	"github.com/zero/zero/internal/must"
	"github.com/zero/zero/schemas/spec"
)

func TestTheLastWholeSaveCounts(t *testing.T) {
	j, entry := Journal{Memory: t.TempDir(), Disk: t.TempDir()}, Entry{Format: migrations.Format(), Pod: pod.Make("p", 1, spec.Pod{})}
	w, file := j.NewWriter(), path(j.Memory, "p")
	defer w.Close()
	save := func() {
		t.Helper()
		entry.Slot++
		entry.Pod.Lifecycle.Taken++
		must.Do(t, w.Save(&entry))
	}
	check := func() {
		t.Helper()
		entries, err := j.Load()
		must.Do(t, err)
		if got, want := must.Get(json.Marshal(entries)), must.Get(json.Marshal(map[string]Entry{"p": entry})); !bytes.Equal(got, want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	for range 2000 {
		save()
	}
	check()
	text := must.Get(os.ReadFile(file))
	if len(text) > 2*maxUpdateBytes || !bytes.Contains(text, []byte("\n")) {
		t.Fatalf("the file has %d bytes, and %d updates", len(text), bytes.Count(text, []byte("\n")))
	}

	// The agent dies within a write.
	must.Get(w.file.WriteString("\n" + `{"slot": 9999, "pod": {"li`))
	check()
	open := w.file
	w.Close()
	if open.Close() == nil {
		t.Fatal("the file is left open")
	}
	for _, change := range []func(){
		func() {},
		func() { entry.Assignment.Labels = map[string]string{"a": "b"} },
		func() { entry.Pod.Spec = &spec.Pod{ShmMiB: 7} },
		func() { entry.Node.Name = "n" },
		func() { entry.Pod.Lifecycle.NotAccepting = true },
		func() { entry.Pod.Lifecycle.NotAccepting = false },
	} {
		change()
		save()
		check()
	}

	w.file.Close()
	if w.Save(&entry) == nil {
		t.Fatal("a write that failed is not reported")
	}
	save()
	check()
	must.Do(t, j.Forget("p"))
	if left, _ := os.ReadDir(j.Memory); len(left) > 0 {
		t.Fatalf("%v are left", left)
	}
}

// The files in testdata are those that the first release wrote for a pod that was allocated and then said busy.
func TestFormat1LoadsWhole(t *testing.T) {
	const id = "ngceinlzitf4iytp"
	j := Journal{Memory: t.TempDir(), Disk: t.TempDir()}
	must.Do(t, os.CopyFS(j.Memory, os.DirFS("testdata/format1")))
	file := path(j.Memory, id)
	changes := must.Get(os.ReadFile(file + format1LifeSuffix))
	load := func() *Entry {
		t.Helper()
		entries, err := j.Load()
		must.Do(t, err)
		return entries[id]
	}
	decode := func(text []byte) (object map[string]any) {
		must.Do(t, json.Unmarshal(text, &object))
		return object
	}
	check := func(what string, want map[string]any) {
		t.Helper()
		if got := decode(must.Get(json.Marshal(load()))); !includes(got, want) {
			t.Fatalf("%s:\ngot  %v\nwant %v", what, got, want)
		}
	}
	want := decode(must.Get(os.ReadFile(file)))
	delete(want, "serial")
	delete(want, "format")
	must.Do(t, os.WriteFile(file+format1LifeSuffix, []byte("\n"+`{"serial":4,"life":{"taken":9}}`), 0o600))
	check("beside a change that is older than the entry", want)

	want["pod"].(map[string]any)["life"] = decode(changes[bytes.LastIndexByte(changes, '\n'):])["life"]
	must.Do(t, os.WriteFile(file+format1LifeSuffix, append(changes, "\n"+`{"serial":9,"life":{"ta`...), 0o600))
	check("beside newer changes, of which the last is cut short", want)

	entry, w := load(), j.NewWriter()
	defer w.Close()
	entry.Pod.Lifecycle.Allocation = nil
	must.Do(t, w.Save(entry))
	if again := load().Pod.Lifecycle; again.Allocation != nil || !again.Busy() {
		t.Errorf("after a save in the new format, the lifecycle is %+v", again)
	}
	must.Do(t, j.Forget(id))
	if left, _ := os.ReadDir(j.Memory); len(left) > 0 {
		t.Fatalf("%v are left", left)
	}
}

// includes compares JSON values, but lets got's objects have members that later releases added.
func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for name, member := range want {
			ok = ok && includes(object[name], member)
		}
		return ok
	case []any:
		list, ok := got.([]any)
		return ok && slices.EqualFunc(list, want, includes)
	}
	return got == want
}

func TestANewerFormatIsRefused(t *testing.T) {
	j := Journal{Memory: t.TempDir(), Disk: t.TempDir()}
	must.Do(t, os.WriteFile(path(j.Memory, "p"), []byte(`{"format": 99}`+"\n{}"), 0o600))
	if _, err := j.Load(); err == nil || !strings.Contains(err.Error(), "p.json has format 99") {
		t.Fatal(err)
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
