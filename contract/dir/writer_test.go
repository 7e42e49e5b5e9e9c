package dir

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/zero/zero/internal/must"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/zero/zero/internal/seeded"
	"github.com/zero/zero/schemas/unit"
)

func TestMain(m *testing.M) { seeded.Main(m, 50, 30) }

func freeAndAllocated() (free, allocated unit.Files) {
	free = unit.Files{Contract: unit.Contract{Version: 1}, Unit: unit.Identity{ID: "i", Key: "k", Workload: "w"}}
	allocated = free
	allocated.Allocation, allocated.UserData = &unit.Allocation{ID: "a", AllocatedAt: time.Now(), Generation: 1}, jsontext.Value(`"match"`)
	return free, allocated
}

func TestAnAllocationShowsOnlyBesideItsLabels(t *testing.T) {
	w := Writer{Dir: Dir(t.TempDir())}
	free, allocated := freeAndAllocated()
	allocated.Unit.Labels = map[string]string{"match": "7"}
	must.Do(t, w.Write(free), os.Mkdir(filepath.Join(string(w.Dir), ".unit.json.new"), 0o700))
	err := w.Write(allocated)
	if shown, _ := os.ReadFile(filepath.Join(string(w.Dir), "allocation.json")); err == nil || string(shown) != "null\n" {
		t.Fatalf("without its labels, the allocation is %s: %v", shown, err)
	}
}

func TestAnAllocationShowsOnlyBesideItsUserData(t *testing.T) {
	w := Writer{Dir: Dir(filepath.Join(t.TempDir(), "zaroz"))}
	free, allocated := freeAndAllocated()
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(string(w.Dir), name+".json"))
		return strings.TrimSpace(string(text))
	}
	// A directory in the way of its temporary file makes user data the write that fails.
	obstacle := filepath.Join(string(w.Dir), ".user-data.json.new")
	must.Do(t, w.Dir.Create(), w.Write(free), os.Mkdir(obstacle, 0o700))
	if w.Write(allocated) == nil || read("allocation") != "null" {
		t.Fatalf("without its user data, the allocation is %s", read("allocation"))
	}
	os.Remove(obstacle)
	if err := w.Write(allocated); err != nil || read("user-data") != `"match"` || !strings.Contains(read("allocation"), `"generation":1`) {
		t.Fatalf("%s, %s: %v", read("user-data"), read("allocation"), err)
	}
	if os.Mkdir(obstacle, 0o700) != nil || w.Write(free) == nil || read("allocation") != "null" {
		t.Fatalf("while its user data is going, the allocation is %s", read("allocation"))
	}
	os.Remove(obstacle)
	free.State.Draining = true
	if err := w.Write(free); err == nil || read("state") != `{"draining":false}` {
		t.Fatalf("a state that breaks its schema gives %s: %v", read("state"), err)
	}
}

// drawFiles gives each allocation a secret of its own, unless it comes with the unit's user data and labels.
func drawFiles(t *rapid.T, generation int) unit.Files {
	words := []string{"one", "two"}
	next, _ := freeAndAllocated()
	if generation > 0 {
		next.Allocation = &unit.Allocation{ID: fmt.Sprint("secret", generation, "."), AllocatedAt: time.Unix(1e9, 0).UTC(),
			Generation: generation}
		words = append(words, next.Allocation.ID, next.Allocation.ID+" changed")
	}
	next.Unit.Labels = map[string]string{"word": rapid.SampledFrom(words).Draw(t, "label")}
	next.UserData = jsontext.Value(`"` + rapid.SampledFrom(words).Draw(t, "user data") + `"`)
	return next
}

func TestTheFilesAreTrueAndAnAllocationLeavesNothing(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		w, generation, allocated := Writer{Dir: Dir(t.TempDir())}, 0, 0
		r.Repeat(map[string]func(*rapid.T){
			"allocate": func(*rapid.T) { generation++; allocated = generation },
			"release":  func(*rapid.T) { allocated = 0 },
			"change":   func(*rapid.T) {},
			"restart":  func(*rapid.T) { w = Writer{Dir: w.Dir} },
			"fail at the last file": func(r *rapid.T) {
				generation++
				broken := drawFiles(r, generation)
				broken.State.Draining = true
				if w.Write(broken) == nil {
					r.Fatal("a drain with no reason is written")
				}
			},
			"": func(r *rapid.T) {
				next := drawFiles(r, allocated)
				if err := w.Write(next); err != nil {
					r.Fatal(err)
				}
				for name, value := range map[string]any{"unit": next.Unit, "user-data": next.UserData, "allocation": next.Allocation,
					"state": next.State} {
					want, _ := json.Marshal(value)
					if got, err := os.ReadFile(filepath.Join(string(w.Dir), name+".json")); string(got) != string(want)+"\n" {
						r.Fatalf("%s is %s, not %s: %v", name, got, want, err)
					}
				}
				all, _ := filepath.Glob(filepath.Join(string(w.Dir), "*"))
				for _, path := range all {
					text, _ := os.ReadFile(path)
					if strings.HasPrefix(filepath.Base(path), ".") {
						r.Fatalf("the hidden file %s says %s", path, text)
					}
					if bytes.Contains(text, []byte("secret")) && !bytes.Contains(text, fmt.Append(nil, "secret", allocated, ".")) {
						r.Fatalf("under generation %d, %s says %s", allocated, path, text)
					}
				}
			},
		})
	})
}

func TestAWatcherHearsOfEachChangeOnceAndAPollerSeesANewTime(t *testing.T) {
	w := Writer{Dir: Dir(t.TempDir())}
	free, allocated := freeAndAllocated()
	path, long := filepath.Join(string(w.Dir), "allocation.json"), time.Now().Add(-time.Hour)
	must.Do(t, w.Write(free), os.Chtimes(path, long, long))
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must.Do(t, err)
	defer unix.Close(watcher)
	_, err = unix.InotifyAddWatch(watcher, string(w.Dir), unix.IN_ALL_EVENTS)
	for _, next := range []unit.Files{allocated, free} {
		events := make([]byte, 4096)
		must.Do(t, err, w.Write(next))
		_, err = unix.Read(watcher, events)
		// A record's name follows its length, which ends with a zero byte.
		if heard := bytes.Count(events, []byte("\x00allocation.json\x00")); heard != 1 {
			t.Errorf("the watcher heard of allocation.json %d times: %v", heard, err)
		}
	}
	back, err := os.Stat(path)
	must.Do(t, err)
	if back.ModTime().Sub(long) < time.Minute {
		t.Errorf("after the release, the file has the time %v", back.ModTime())
	}
}
