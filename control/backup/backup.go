// Package backup copies a store and its pushed images into one file, and back.
//
// A backup is a tar archive: a manifest, the objects as JSON lines, the images' blobs, and last a
// seal over all of those, which only the secrets' key can make. The key itself is never in it.
package backup

import (
	"archive/tar"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
)

const (
	format = 1

	manifestName  = "manifest.json"
	objectsFolder = "objects/"
	blobsFolder   = "blobs/"
	sealName      = "seal"

	// batchBytes is about how much of the objects one entry holds.
	batchBytes = 1 << 20
)

// Manifest describes a backup.
type Manifest struct {
	Format      int       `json:"format"`
	StoreFormat int       `json:"store_format"`
	TakenAt     time.Time `json:"taken_at"`
	// Final means that control was stopped, and was not to run on that store again.
	Final bool `json:"final,omitzero"`
	// KeyID tells a wrong key from a damaged file.
	KeyID []byte `json:"key_id"`
}

type line struct {
	Kind  string         `json:"kind"`
	Key   string         `json:"key"`
	Value jsontext.Value `json:"value"`
}

func keyID(vault *auth.Vault) []byte { return vault.Derive("backup key id")[:8] }

func newSeal(vault *auth.Vault) hash.Hash { return hmac.New(sha256.New, vault.Derive("backup seal")) }

// Images holds the blobs of pushed images.
type Images interface {
	Fetch(blobs []string, get func(blob string, to io.Writer) error) error
	Read(blob string, read func(content io.Reader, size int64) error) error
}

type writer struct {
	archive *tar.Writer
	seal    hash.Hash
	at      time.Time
}

func (w writer) add(name string, content io.Reader, size int64) error {
	if err := w.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.at}); err != nil {
		return err
	}
	fmt.Fprintln(w.seal, name, size)
	_, err := io.Copy(io.MultiWriter(w.archive, w.seal), content)
	return err
}

func (w writer) addBytes(name string, data []byte) error {
	return w.add(name, bytes.NewReader(data), int64(len(data)))
}

// Write copies the objects as they are at one instant, with the images that they name. No image may be removed meanwhile.
func Write(to io.Writer, from store.Reader, images Images, vault *auth.Vault, final bool) error {
	w := writer{tar.NewWriter(to), newSeal(vault), time.Now().UTC()}
	manifest, err := json.Marshal(Manifest{format, store.Format(), w.at, final, keyID(vault)})
	if err != nil {
		return err
	}
	if err := w.addBytes(manifestName, manifest); err != nil {
		return err
	}
	blobs, err := w.addObjects(from)
	if err != nil {
		return err
	}
	if err := images.Fetch(blobs, from.ReadBlob); err != nil {
		return err
	}
	for _, blob := range blobs {
		if err := images.Read(blob,
			func(content io.Reader, size int64) error { return w.add(blobsFolder+blob, content, size) }); err != nil {
			return err
		}
	}
	if err := w.addBytes(sealName, w.seal.Sum(nil)); err != nil {
		return err
	}
	return w.archive.Close()
}

func (w writer) addObjects(from store.Reader) (blobs []string, _ error) {
	var batch bytes.Buffer
	encoder, needed, batches := jsontext.NewEncoder(&batch), map[string]bool{}, 0
	flush := func() error {
		defer batch.Reset()
		batches++
		return w.addBytes(fmt.Sprintf("%s%06d.jsonl", objectsFolder, batches), batch.Bytes())
	}
	err := from.Dump(func(object store.Object) error {
		if err := state.NoteBlobs(object, needed); err != nil {
			return err
		}
		if err := json.MarshalEncode(encoder, line{object.Kind, object.Key, object.Value}); err != nil || batch.Len() < batchBytes {
			return err
		}
		return flush()
	})
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(needed)), flush()
}
