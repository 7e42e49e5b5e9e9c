package state

import (
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/schemas/api"
)

// Source is a store, as far as reading goes.
type Source interface {
	Get(kind, key string) ([]byte, error)
	Scan(kind, prefix string, visit func(key string, value []byte) error) error
	Pick(kind string, keys []string, visit func(key string, value []byte) error) error
	Keys(kind, prefix string, visit func(key string) error) error
}

var _ Source = store.Reader{}

// ReadAdminToken gives the admin token as it is stored, encrypted. It is nil if there is none.
func ReadAdminToken(from Source) (sealed []byte, err error) {
	err = each(from, kindToken, func(_ string, token *record.Token) {
		if token.Sealed != nil {
			sealed = token.Sealed
		}
	})
	return sealed, err
}

// ReadCluster is zero for a new store.
func ReadCluster(from Source) (cluster record.Cluster, err error) {
	err = each(from, kindCluster, func(_ string, stored *record.Cluster) { cluster = *stored })
	return cluster, err
}

// NoteBlobs adds the blobs that a stored object needs to a set.
func NoteBlobs(object store.Object, blobs map[string]bool) error {
	if object.Kind != kindImage && object.Kind != kindOwnedImage {
		return nil
	}
	var image record.Image
	err := json.Unmarshal(object.Value, &image)
	for _, blob := range image.Blobs {
		blobs[blob] = true
	}
	return err
}

func get[T any](from Source, kind, key string) (*T, error) {
	value, err := from.Get(kind, key)
	if err != nil {
		return nil, err
	}
	if value == nil {
		return nil, api.Errorf(api.NotFound, "the store has no %s %s", kind, key)
	}
	record := new(T)
	return record, json.Unmarshal(value, record)
}

func each[T any](from Source, kind string, visit func(string, *T)) error {
	return scan(from, kind, "", func(key string, record *T) error {
		visit(key, record)
		return nil
	})
}

func scan[T any](from Source, kind, prefix string, visit func(string, *T) error) error {
	return from.Scan(kind, prefix, decoding(kind, visit))
}

func decoding[T any](kind string, visit func(string, *T) error) func(string, []byte) error {
	return func(key string, value []byte) error {
		record := new(T)
		err := json.Unmarshal(value, record)
		if err == nil {
			err = visit(key, record)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", kind, key, err)
		}
		return nil
	}
}
