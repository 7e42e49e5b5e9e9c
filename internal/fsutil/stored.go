package fsutil

import (
	"fmt"
	"os"

	"github.com/go-json-experiment/json"
)

// ReadStored reads a JSON object whose member "format" is its version, and refuses one that is newer than this release.
func ReadStored[T any](path string, newestFormat int) (*T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The version is read by itself, since the rest of a newer one may not fit T.
	var version struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &version) == nil && version.Format > newestFormat {
		return nil, fmt.Errorf("%s has format %d, and this release reads up to %d; run the newer Zero that wrote it",
			path, version.Format, newestFormat)
	}
	var stored T
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return &stored, nil
}
