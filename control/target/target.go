package target

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/api"
)

const (
	// format is that of the marker, the records and the layout.
	format         = 1
	markerFile     = "zero.json"
	maxMarkerBytes = 4 << 10
)

// Target is safe for concurrent use.
type Target struct {
	// URL is in its usual form.
	URL     string
	storage storage
	key     string

	// records holds those that have been read, by their files.
	mu      sync.Mutex
	records map[Object]*Record
}

// NewRecoveryKey makes a key of 130 random bits.
func NewRecoveryKey() string { return "ZERO-RECOVERY-" + rand.Text() }

// Open checks a location's form, and does no I/O.
func Open(location api.BackupLocation, recoveryKey string) (*Target, error) {
	storage, url, err := openStorage(location)
	if err != nil {
		return nil, err
	}
	return &Target{URL: url, storage: storage, key: recoveryKey}, nil
}

// WithKey is the same target with another recovery key.
func (t *Target) WithKey(recoveryKey string) *Target {
	return &Target{URL: t.URL, storage: t.storage, key: recoveryKey}
}

// RecoveryKey is the password of every repository.
func (t *Target) RecoveryKey() string { return t.key }

// derive gives a key that serves one purpose, and tells nothing of the recovery key.
func (t *Target) derive(purpose string) []byte { return mac([]byte(t.key), purpose) }

// Marker says whose backups a target holds.
type Marker struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	// Writer tells a cluster from those that were restored from it, which have its id. Only the one that has it may change the target.
	Writer string `json:"writer"`
	// KeyID tells a wrong key from damage.
	KeyID []byte `json:"key_id"`
}

// ErrNoMarker is the error of a location to which no cluster has been backed up.
var ErrNoMarker = errors.New("the target holds no backups of Zero's, since it has no " + markerFile +
	"; check its URL, or that its disk is mounted")

// ErrWrongKey is the error of a recovery key that does not open a target.
var ErrWrongKey = errors.New("the recovery key is not the one of this target; give the key that `zero backup target set` printed for it")

// ReadMarker reads the marker, whatever the key.
func (t *Target) ReadMarker(ctx context.Context) (marker Marker, _ error) {
	data, err := t.read(ctx, markerFile, maxMarkerBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return marker, ErrNoMarker
	} else if err != nil {
		return marker, err
	}
	if json.Unmarshal(data, &marker) != nil {
		return marker, errors.New(markerFile + " in the target is damaged; put a copy back, or set another target")
	}
	if marker.Format != format {
		return marker, fmt.Errorf("the target has format %d, and this release reads format %d; use the release of Zero that wrote it",
			marker.Format, format)
	}
	return marker, nil
}

// Opens reports whether the recovery key is the marker's.
func (t *Target) Opens(marker Marker) bool { return hmac.Equal(marker.KeyID, t.derive("key id")) }

// WriteMarker makes the target one cluster's, under this recovery key.
func (t *Target) WriteMarker(ctx context.Context, cluster, writer string) error {
	data, err := json.Marshal(Marker{format, cluster, writer, t.derive("key id")})
	if err != nil {
		return err
	}
	return t.write(ctx, markerFile, data)
}

// CheckWriter refuses a target that is no longer a writer's.
func (t *Target) CheckWriter(ctx context.Context, writer string) error {
	marker, err := t.ReadMarker(ctx)
	if err == nil && (marker.Writer != writer || !t.Opens(marker)) {
		return errors.New("another cluster has taken the target over; give this one its own with `zero backup target set`")
	}
	return err
}

// IsEmpty reports whether the target has nothing but a marker.
func (t *Target) IsEmpty(ctx context.Context) (bool, error) {
	empty := true
	err := t.storage.list(ctx, "", func(object Object) bool {
		empty = object.Name == markerFile || strings.HasPrefix(object.Name, partialFolder)
		return empty
	})
	return empty, t.explain(err)
}

// RemovePartial removes what uploads that were cut short have left. None may be under way.
func (t *Target) RemovePartial(ctx context.Context) error {
	objects, err := t.List(ctx, partialFolder)
	for _, object := range objects {
		err = errors.Join(err, t.Remove(ctx, object.Name))
	}
	return err
}
