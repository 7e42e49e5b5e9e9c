package dir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/unit"
)

func TestAnAllocationShowsOnlyBesideItsUserData(t *testing.T) {
	w := Writer{Dir: Dir(filepath.Join(t.TempDir(), "zaroz"))}
	free := unit.Files{Contract: unit.Contract{Version: 1}, Unit: unit.Identity{ID: "i", Key: "k", Workload: "w"}}
	held := free
	held.Allocation, held.UserData = &unit.Allocation{ID: "a", AllocatedAt: time.Now(), Generation: 1}, jsontext.Value(`"match"`)
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(string(w.Dir), name+".json"))
		return strings.TrimSpace(string(text))
	}
	// A directory in the way of its temporary file makes user data the write that fails.
	obstacle := filepath.Join(string(w.Dir), ".user-data.json.new")
	for _, err := range []error{w.Dir.Create(), w.Write(free), os.Mkdir(obstacle, 0o700)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if w.Write(held) == nil || read("allocation") != "null" {
		t.Fatalf("without its user data, the allocation is %s", read("allocation"))
	}
	os.Remove(obstacle)
	if err := w.Write(held); err != nil || read("user-data") != `"match"` || !strings.Contains(read("allocation"), `"generation":1`) {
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
