// Package images keeps the images that are pushed to control, serves them to nodes as a registry
// does, and looks images up in other registries. It knows digests alone: its caller records names.
package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/mirrors"
	"github.com/zero/zero/schemas/spec"
)

// format names the one folder in a store, and so the version of its layout.
const format = "v1"

// Store holds the blobs of pushed images. It is safe for concurrent use, by one process.
type Store struct {
	// Mirrors are asked before the registries. Set them before the first lookup.
	Mirrors mirrors.Mirrors

	blobs   blobDir
	staging string
	cache   documentCache

	fetching sync.Mutex // keeps many nodes' pulls from each fetching the same blob

	mu     sync.Mutex // orders adding blobs against removing them
	leases []lease
}

// A lease keeps an import's blobs until its caller has had the chance to record them.
type lease struct {
	ctx   context.Context
	blobs []string
}

// Open opens the store in dir, or makes one. It discards what interrupted imports left.
func Open(dir string) (*Store, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		var version int
		if _, err := fmt.Sscanf(entry.Name(), "v%d", &version); err == nil && entry.Name() != format {
			return nil, fmt.Errorf("the image store in %s has format %s, and this Zero reads %s: run the newer Zero that wrote it",
				dir, entry.Name(), format)
		}
	}
	top := filepath.Join(dir, format)
	s := &Store{blobs: blobDir{folder: filepath.Join(top, "sha256")}, staging: filepath.Join(top, "staging")}
	s.cache = documentCache(filepath.Join(top, "cache"))
	if err := os.RemoveAll(s.staging); err != nil {
		return nil, err
	}
	for _, folder := range []string{s.staging, s.blobs.folder, string(s.cache)} {
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return nil, err
		}
	}
	return s, syncPaths(top, dir, filepath.Dir(dir))
}

// Inspect describes the pushed image with a root digest, as far as its blobs go. The caller fills in Image.
func (s *Store) Inspect(root string, blobs []string) (spec.Resolved, error) {
	resolved, err := s.blobs.limitedTo(blobs).describe(digest.Digest(root))
	if errors.Is(err, errAbsent) {
		err = api.Errorf(api.NotFound, "control does not hold the image %.80q: push it again with zero image push", root)
	}
	return resolved, err
}

// Collect removes every blob but those to keep, and those of the imports under way.
func (s *Store) Collect(keep map[string]bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropEndedLeases()
	entries, err := os.ReadDir(s.blobs.folder)
	for _, entry := range entries {
		blob := digest.NewDigestFromEncoded(digest.SHA256, entry.Name()).String()
		if !keep[blob] && !slices.ContainsFunc(s.leases, func(l lease) bool { return slices.Contains(l.blobs, blob) }) {
			err = errors.Join(err, os.Remove(filepath.Join(s.blobs.folder, entry.Name())))
		}
	}
	return errors.Join(err, s.cache.expire(time.Now()))
}

func (s *Store) dropEndedLeases() {
	s.leases = slices.DeleteFunc(s.leases, func(l lease) bool { return l.ctx.Err() != nil })
}

// commit moves staged blobs into the store durably, and leases them until ctx ends.
func (s *Store) commit(ctx context.Context, staged blobDir, blobs []string) error {
	for _, blob := range blobs {
		if err := syncPaths(staged.path(digest.Digest(blob))); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropEndedLeases()
	s.leases = append(s.leases, lease{ctx, blobs})
	for _, blob := range blobs {
		id := digest.Digest(blob)
		// Replacing a blob that is there already lets a second push repair a damaged one.
		if err := os.Rename(staged.path(id), s.blobs.path(id)); err != nil {
			return err
		}
	}
	return syncPaths(s.blobs.folder)
}

func syncPaths(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
