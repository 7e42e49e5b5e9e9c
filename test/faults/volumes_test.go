package faults

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"sync"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/test/lab"
)

// records counts, by key, those that a unit of db has synced.
type records struct {
	sync.Mutex
	synced map[string]int
}

const recordsFile, recordBytes = "/data/records", 512

func record(key string, number int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%4s:%010d\n", key, number), recordBytes/16)
}

func (r *run) writeRecord(random *rand.Rand) error {
	a, err := pick(random, r.scanner.living(db))
	if err != nil {
		return err
	}
	next, err := r.readRecords(a)
	if err != nil {
		return err
	}
	ctx, cancel := r.callContext()
	defer cancel()
	status, answer, err := a.Act(ctx, http.MethodPut, fmt.Sprint("/write/", next*recordBytes, recordsFile), string(record(a.Key, next)))
	switch {
	case err != nil:
		return fmt.Errorf("%v takes no write", a)
	case status != http.StatusOK:
		return fmt.Errorf("%v cannot write: %s", a, bytes.TrimSpace(answer))
	}
	r.records.Lock()
	defer r.records.Unlock()
	r.records.synced[a.Key] = next + 1
	return nil
}

// readRecords checks every record that a unit has synced, and counts them.
func (r *run) readRecords(a *actor) (count int, _ error) {
	r.records.Lock()
	count = r.records.synced[a.Key]
	r.records.Unlock()
	stored, err := os.ReadFile(a.Path(recordsFile))
	if _, dying := os.Stat(a.Path("/data")); dying != nil || !a.alive() || r.scanner.hitByFault(a) {
		return 0, errNothingToDo
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, noByteLost.Broken("%v cannot read its volume: %v", a, err)
	}
	for i := range count {
		if len(stored) < (i+1)*recordBytes || !bytes.HasPrefix(stored[i*recordBytes:], record(a.Key, i)) {
			return 0, noByteLost.Broken("%v has synced %d records, and lacks the record %d", a, count, i)
		}
	}
	return count, nil
}

// snapshot takes a snapshot, which freezes the volume for a moment, or deletes the last.
func (r *run) snapshot(random *rand.Rand) error {
	ctx, cancel := r.callContext()
	defer cancel()
	name := fmt.Sprintf("db.%d.data", random.IntN(3))
	volume, err := client.Get(ctx, r.control, api.GetVolume, lab.At(name))
	if err != nil {
		return err
	}
	var operation api.Operation
	if len(volume.Snapshots) == 0 {
		operation, err = client.Call(ctx, r.control, api.SnapshotVolume, lab.At(name), api.NewSnapshot{Name: "last"})
	} else {
		operation, err = client.Get(ctx, r.control, api.DeleteSnapshot, lab.At(name, "last").With("confirm", name))
	}
	if err == nil {
		r.history.note("the %s of %s is asked for", operation.Action, name)
		operation, err = client.Get(ctx, r.control, api.GetOperation, lab.At(name, strconv.Itoa(operation.Number)).With("wait", "true"))
	}
	if err == nil && (!operation.Finished() || operation.Error != "") {
		err = fmt.Errorf("the %s of %s is not done: %s", operation.Action, name, operation.Error)
	}
	return err
}
