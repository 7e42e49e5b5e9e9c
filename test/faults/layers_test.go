package faults

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"

	"golang.org/x/sys/unix"
)

// A layer's records fill several blocks each, so that every write needs more of the node's disk. Together they fit its 16 MiB.
const layerFile, layerRecordBytes, maxLayerRecords = "/tmp/layer-records", 32 << 10, 256

func layerRecord(a *actor, number int) []byte {
	return bytes.Repeat(record(a.Key, number), layerRecordBytes/recordBytes)
}

// writeToLayer has a unit of db sync a record in its writable layer, once all its earlier ones have read back.
func (r *run) writeToLayer(random *rand.Rand) error {
	a, err := pick(random, r.scanner.living(db))
	if err != nil {
		return err
	}
	if err := r.readLayer(a); err != nil {
		return err
	}
	ctx, cancel := r.callContext()
	defer cancel()
	next := min(r.layerRecords[a], maxLayerRecords-1)
	status, answer, err := a.Act(ctx, http.MethodPut, fmt.Sprint("/write/", next*layerRecordBytes, layerFile), string(layerRecord(a, next)))
	switch {
	case err != nil:
		return fmt.Errorf("%v takes no write", a)
	case status != http.StatusOK:
		return fmt.Errorf("%v cannot write to its layer: %s", a, bytes.TrimSpace(answer))
	}
	r.layerRecords[a] = next + 1
	return r.readLayer(a)
}

// readLayer checks every record that an actor has synced in its layer.
func (r *run) readLayer(a *actor) error {
	count := r.layerRecords[a]
	if count == 0 {
		return nil
	}
	stored, err := readFromDisk(a.Path(layerFile), count*layerRecordBytes)
	if _, dying := os.Stat(a.Path("/")); dying != nil || !a.alive() || r.scanner.hitByFault(a) {
		return errNothingToDo
	}
	if err != nil {
		return layerReadsBack.Broken("%v cannot read its %d records: %v", a, count, err)
	}
	for i := range count {
		if !bytes.HasPrefix(stored[i*layerRecordBytes:], layerRecord(a, i)) {
			return layerReadsBack.Broken("%v has synced %d records, and lacks the record %d", a, count, i)
		}
	}
	return nil
}

// readFromDisk reads the start of a file past the page cache, which would hide a write that never reached the disk.
func readFromDisk(path string, length int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return nil, err
	}
	data := make([]byte, length)
	_, err = io.ReadFull(file, data)
	return data, err
}
