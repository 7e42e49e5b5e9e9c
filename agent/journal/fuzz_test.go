package journal

import (
	"os"
	"testing"

	"github.com/zero/zero/internal/must"
)

// Whatever Load accepts can be saved, and then loads again as the same.
func FuzzJournal(f *testing.F) {
	f.Add([]byte(`{"format": 1, "serial": 2, "slot": 3, "pod": {"id": "p", "spec": {}, "life": {"taken": 1}}}`),
		[]byte("\n"+`{"serial": 3, "life": {"taken": 2}}`+"\n"+`{"ser`))
	f.Add([]byte(`{"format": 2, "pod": {"id": "p", "spec": {}}}`+"\n"+`{"slot": 3, "pod": {"id": "p"}}`+"\n"+`{"sl`), []byte{})
	f.Add([]byte(`{"format": 99}`), []byte{})
	f.Fuzz(func(t *testing.T, data, lifeFile []byte) {
		j := Journal{Memory: t.TempDir(), Disk: t.TempDir()}
		file := path(j.Memory, "p")
		must.Do(t, os.WriteFile(file, data, 0o600), os.WriteFile(file+format1LifeSuffix, lifeFile, 0o600))
		entries, _ := j.Load()
		entry := entries["p"]
		if entry == nil {
			return
		}
		w := j.NewWriter()
		defer w.Close()
		must.Do(t, w.Save(entry), w.Save(entry))
		again, err := j.Load()
		must.Do(t, err)
		got := again["p"]
		if entry.Format > migrations.Format() || got.Slot != entry.Slot || got.Pod.Lifecycle.Taken != entry.Pod.Lifecycle.Taken {
			t.Fatalf("%+v comes back as %+v", entry, got)
		}
	})
}
