package journal

import (
	"errors"
	"os"
	"testing"
)

func FuzzJournal(f *testing.F) {
	f.Add([]byte(`{"format": 1, "serial": 2, "slot": 3, "pod": {"id": "p", "spec": {}, "life": {"taken": 1}}}`),
		[]byte("\n"+`{"serial": 3, "life": {"taken": 2}}`+"\n"+`{"ser`))
	f.Add([]byte(`{"format": 2}`), []byte{})
	f.Fuzz(func(t *testing.T, data, notes []byte) {
		j := Journal{Memory: t.TempDir(), Disk: t.TempDir()}
		file := path(j.Memory, "p")
		read := func() (*Entry, error) {
			entries, err := j.Load()
			for _, entry := range entries {
				return entry, err
			}
			return nil, err
		}
		if err := os.WriteFile(file, data, 0o600); err != nil {
			t.Fatal(err)
		}
		alone, refusal := read()
		err := os.WriteFile(file+lifeSuffix, notes, 0o600)
		noted, again := read()
		if refusal != nil {
			return
		}
		err = errors.Join(err, again)
		if err != nil || alone.Format > Format {
			t.Fatalf("format %d, and with the notes: %v", alone.Format, err)
		}
		if noted.Serial < alone.Serial || noted.Slot != alone.Slot || noted.Serial == alone.Serial &&
			noted.Pod.Lifecycle.Taken != alone.Pod.Lifecycle.Taken {
			t.Fatalf("the notes make %+v of %+v", noted, alone)
		}
	})
}
