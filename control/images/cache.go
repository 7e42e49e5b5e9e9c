package images

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/go-digest"
)

// cacheLifetime is how long a cached document outlasts its last use.
const cacheLifetime = 30 * 24 * time.Hour

// documentCache is a directory of the manifests and configurations that registries have sent, since Docker Hub counts
// each GET of a manifest as a pull. Nothing in it is synced: a damaged document fails its digest, and is fetched again.
type documentCache string

// path includes the repository, so that no registry can claim a document that came from another's private image.
func (c documentCache) path(repository string, id digest.Digest) string {
	return filepath.Join(string(c), digest.FromString(repository+"@"+id.String()).Encoded())
}

// get gives nil for a document that is not cached.
func (c documentCache) get(repository string, id digest.Digest) []byte {
	if id.Validate() != nil {
		return nil
	}
	file, err := os.Open(c.path(repository, id))
	if err != nil {
		return nil
	}
	defer file.Close()
	data, err := readDocument(file, id)
	if err != nil {
		return nil
	}
	_ = os.Chtimes(file.Name(), time.Time{}, time.Now()) // at worst it expires early
	return data
}

func (c documentCache) put(repository string, id digest.Digest, data []byte) {
	if err := os.WriteFile(c.path(repository, id), data, 0o600); err != nil {
		slog.Warn("cannot cache a registry's document", "error", err)
	}
}

// expire removes the documents that have gone unused for cacheLifetime.
func (c documentCache) expire(now time.Time) error {
	entries, err := os.ReadDir(string(c))
	for _, entry := range entries {
		if info, failed := entry.Info(); failed == nil && now.Sub(info.ModTime()) > cacheLifetime {
			err = errors.Join(err, os.Remove(filepath.Join(string(c), entry.Name())))
		}
	}
	return err
}
