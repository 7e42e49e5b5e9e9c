package target

import (
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/api"
)

const (
	recordsFolder = "backups/"
	// maxRecordBytes has room for 100,000 volumes with the longest names.
	maxRecordBytes = 128 << 20
)

var recordFile = regexp.MustCompile(`^` + recordsFolder + `([0-9a-z-]{1,64})\.json$`)

// Record says what a backup holds. It is written last, so a backup that was cut short has none.
type Record struct {
	ID      string    `json:"id"`
	TakenAt time.Time `json:"taken_at"`
	// Store and Key are the snapshots, in ControlRepository, of StoreFile and KeyFile.
	Store   string `json:"store"`
	Key     string `json:"key"`
	Volumes []Copy `json:"volumes"`
	// Failed names, as NAMESPACE/NAME, the volumes that it lacks, and those that it has though their command failed.
	Failed      []string `json:"failed"`
	StoredBytes int64    `json:"stored_bytes"`
}

// The files in ControlRepository, each in a snapshot of its own.
const (
	StoreFile = "zero.backup"
	KeyFile   = "secrets.key"
)

// Copy is one volume of a backup.
type Copy struct {
	api.VolumeBackup
	NamespaceID string `json:"namespace_id"`
	// SealedImage describes the image beneath a kept root, encrypted with the secrets' key.
	SealedImage []byte `json:"sealed_image,omitzero"`
}

// Key is the volume's, as in Failed.
func (c Copy) Key() string { return c.Namespace + "/" + c.Name }

// Whole reports whether no volume failed.
func (r *Record) Whole() bool { return len(r.Failed) == 0 }

// Summary describes the backup.
func (r *Record) Summary() api.Backup {
	return api.Backup{
		ID: r.ID, TakenAt: r.TakenAt, Whole: r.Whole(), Volumes: len(r.Volumes), Failed: len(r.Failed), StoredBytes: r.StoredBytes,
	}
}

// Snapshots lists all of the backup's, by repository.
func (r *Record) Snapshots() map[string][]string {
	snapshots := map[string][]string{ControlRepository: {r.Store, r.Key}}
	for _, volume := range r.Volumes {
		snapshots[volume.Repository] = append(snapshots[volume.Repository], volume.Snapshot)
	}
	return snapshots
}

// sealedRecord is a record's file. People can read it, and only the recovery key can make it.
type sealedRecord struct {
	Record jsontext.Value `json:"record"`
	Seal   []byte         `json:"seal"`
}

func recordName(id string) string { return recordsFolder + id + ".json" }

func (t *Target) seal(record []byte) []byte { return mac(t.derive("record seal"), string(record)) }

// WriteRecord makes a backup count.
func (t *Target) WriteRecord(ctx context.Context, record *Record) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	data, err = json.Marshal(sealedRecord{data, t.seal(data)}, jsontext.PreserveRawStrings(true))
	if err != nil {
		return err
	}
	return t.write(ctx, recordName(record.ID), append(data, '\n'))
}

// RemoveRecord makes a backup no longer count. Its data stays.
func (t *Target) RemoveRecord(ctx context.Context, id string) error {
	return t.Remove(ctx, recordName(id))
}

func (t *Target) parseRecord(id string, data []byte) (*Record, bool) {
	var sealed sealedRecord
	if json.Unmarshal(data, &sealed) != nil || !hmac.Equal(sealed.Seal, t.seal(sealed.Record)) {
		return nil, false
	}
	record := new(Record)
	return record, json.Unmarshal(sealed.Record, record) == nil && record.ID == id
}

// Catalog is all of a target's records.
type Catalog struct {
	// Records are oldest first.
	Records []*Record
	// Damaged names the files that are no longer as they were written.
	Damaged []string
}

// Catalog checks the key, and reads the records that it has not read before.
func (t *Target) Catalog(ctx context.Context) (catalog Catalog, _ error) {
	marker, err := t.ReadMarker(ctx)
	if err != nil {
		return catalog, err
	}
	if !t.Opens(marker) {
		return catalog, ErrWrongKey
	}
	objects, err := t.List(ctx, recordsFolder)
	if err != nil {
		return catalog, err
	}
	t.mu.Lock()
	known := t.records
	t.mu.Unlock()
	listed := map[string]*Record{}
	for _, object := range objects {
		match := recordFile.FindStringSubmatch(object.Name)
		if match == nil {
			continue
		}
		record, sound := known[match[1]]
		if !sound {
			data, err := t.read(ctx, object.Name, maxRecordBytes)
			if errors.Is(err, fs.ErrNotExist) { // it has just been pruned
				continue
			} else if err != nil {
				return catalog, err
			}
			record, sound = t.parseRecord(match[1], data)
		}
		if !sound {
			catalog.Damaged = append(catalog.Damaged, object.Name)
			continue
		}
		listed[record.ID], catalog.Records = record, append(catalog.Records, record)
	}
	t.mu.Lock()
	t.records = listed
	t.mu.Unlock()
	slices.SortFunc(catalog.Records, func(a, b *Record) int { return a.TakenAt.Compare(b.TakenAt) })
	return catalog, nil
}

// Reread has the next catalog read every record, so that it shows those that were damaged after they had been read.
func (t *Target) Reread() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.records = nil
}

// Sound refuses a catalog that has a damaged record.
func (c Catalog) Sound() error {
	if len(c.Damaged) > 0 {
		return fmt.Errorf("%.300s in the target is damaged; put a copy back, or remove it to give that backup up",
			strings.Join(c.Damaged, ", "))
	}
	return nil
}

// CheckChoice refuses an empty id, which asks for the newest backup, while a record is damaged, since that may be the newest.
func (c Catalog) CheckChoice(id string) error {
	if err := c.Sound(); err != nil && id == "" {
		return api.Errorf(api.Conflict, "%v, or name a backup with --backup", err)
	}
	return nil
}

// Find gives a backup by its id, or the newest for an empty one.
func (c Catalog) Find(id string) (*Record, error) {
	for _, record := range slices.Backward(c.Records) {
		if id == "" || record.ID == id {
			return record, nil
		}
	}
	if len(c.Records) == 0 {
		return nil, api.Errorf(api.NotFound, "the target holds no backup yet")
	}
	return nil, api.Errorf(api.NotFound, "the target has no backup %.80q; its oldest is %s, and its newest %s",
		id, c.Records[0].ID, c.Records[len(c.Records)-1].ID)
}

// Copies lists the backups of the volumes of one name, oldest first.
func (c Catalog) Copies(namespace, name string) (copies []Copy) {
	for _, record := range c.Records {
		for _, volume := range record.Volumes {
			if volume.Namespace == namespace && volume.Name == name {
				copies = append(copies, volume)
			}
		}
	}
	return copies
}
