package backup

import (
	"archive/tar"
	"bytes"
	"crypto/hmac"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/restore"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/store"
)

const maxManifestBytes = 4 << 10

var errDamaged = errors.New("it is cut short or damaged; use another copy")

// CheckWhole refuses a store whose restore did not finish.
func CheckWhole(from store.Reader) error {
	mark, err := from.Get(store.KindRestoring, "")
	if mark != nil {
		return errors.New("a restore into this store has not finished; run `zero backup restore` again")
	}
	return err
}

// Check reads a whole backup, and refuses one that this release or this key cannot restore.
func Check(from io.Reader, vault *auth.Vault) (Manifest, error) {
	return read(from, vault, func(Manifest, string, io.Reader) error { return nil })
}

// read visits the entries between the manifest and the seal.
func read(from io.Reader, vault *auth.Vault, visit func(manifest Manifest, name string, content io.Reader) error) (manifest Manifest,
	_ error) {
	archive, seal := tar.NewReader(from), newSeal(vault)
	for first := true; ; first = false {
		header, err := archive.Next()
		switch {
		case first && (err != nil || header.Name != manifestName || header.Size > maxManifestBytes):
			return manifest, errors.New("it is not a backup; name a file that `zero backup create` wrote")
		case err != nil:
			return manifest, errDamaged
		case header.Name == sealName:
			if given, _ := io.ReadAll(io.LimitReader(archive, maxManifestBytes)); !hmac.Equal(given, seal.Sum(nil)) {
				return manifest, errDamaged
			}
			return manifest, nil
		}
		fmt.Fprintln(seal, header.Name, header.Size)
		content := io.TeeReader(archive, seal)
		if first {
			manifest, err = readManifest(content, vault)
		} else {
			err = visit(manifest, header.Name, content)
		}
		if err != nil {
			return manifest, err
		}
		if _, err := io.Copy(io.Discard, content); err != nil {
			return manifest, errDamaged
		}
	}
}

func readManifest(content io.Reader, vault *auth.Vault) (manifest Manifest, _ error) {
	switch err := json.UnmarshalRead(content, &manifest); {
	case err != nil:
		return manifest, errDamaged
	case manifest.Format != format:
		return manifest, fmt.Errorf("it has format %d, and this release reads format %d; use the release of Zero that wrote it",
			manifest.Format, format)
	case !bytes.Equal(manifest.KeyID, keyID(vault)):
		return manifest, errors.New("it needs another key; give that cluster's secrets.key with --key-file")
	}
	return manifest, store.CheckFormat(manifest.StoreFormat)
}

// Adjust changes a store that has been loaded, in the commit that ends its restore.
type Adjust func(*state.Tx, *auth.Vault) error

// Restore loads a backup that Check has passed into a store that holds no cluster.
// Unless the backup is final, control is then paused until an operator confirms. Adjust may be nil.
func Restore(from io.Reader, term *store.Term, shared bool, images Images, vault *auth.Vault, adjust Adjust) error {
	if err := begin(term); err != nil {
		return err
	}
	manifest, err := read(from, vault, func(manifest Manifest, name string, content io.Reader) error {
		blob, isBlob := strings.CutPrefix(name, blobsFolder)
		if !isBlob {
			return loadObjects(term, manifest.StoreFormat, content)
		}
		err := images.Fetch([]string{blob}, func(_ string, to io.Writer) error {
			_, err := io.Copy(to, content)
			return err
		})
		if err != nil || !shared {
			return err
		}
		return images.Read(blob, func(content io.Reader, _ int64) error { return term.PutBlob(blob, content) })
	})
	if err != nil {
		return err
	}
	tx := state.NewTx(time.Now(), state.RandomID)
	if err := tx.Load(term); err != nil {
		return err
	}
	loaded := tx.Savepoint()
	if !manifest.Final {
		restore.FromBackup(tx, manifest.TakenAt, term.Position().Epoch)
	}
	if adjust != nil {
		if err := adjust(tx, vault); err != nil {
			return err
		}
	}
	objects, _, err := tx.Seal(loaded, state.KeepEvents)
	if err != nil {
		return err
	}
	return term.Commit(append(objects, store.Object{Kind: store.KindRestoring}))
}

// CheckEmpty refuses a store that holds a cluster. What an unfinished restore has left does not count.
func CheckEmpty(from store.Reader) error {
	if mark, err := from.Get(store.KindRestoring, ""); mark != nil || err != nil {
		return err
	}
	return from.Dump(func(object store.Object) error {
		if object.Kind != store.KindTerm {
			return errors.New("the store holds a cluster already, and a restore overwrites nothing; give a new --dir and, " +
				"for PostgreSQL, an empty database")
		}
		return nil
	})
}

// begin marks the store, and clears what an unfinished restore has left.
func begin(term *store.Term) error {
	if err := CheckEmpty(term.Reader); err != nil {
		return err
	}
	var objects []store.Object
	if err := term.Dump(func(object store.Object) error {
		objects = append(objects, store.Object{Kind: object.Kind, Key: object.Key})
		return nil
	}); err != nil {
		return err
	}
	return term.Commit(append(objects, store.Object{Kind: store.KindRestoring, Value: []byte("true")}))
}

func loadObjects(term *store.Term, format int, content io.Reader) error {
	var objects []store.Object
	for decoder := jsontext.NewDecoder(content); ; {
		var next line
		switch err := json.UnmarshalDecode(decoder, &next); {
		case errors.Is(err, io.EOF):
			objects, err := store.Migrate(format, objects)
			if err != nil {
				return err
			}
			return term.Commit(objects)
		case err != nil:
			return errDamaged
		}
		objects = append(objects, store.Object{Kind: next.Kind, Key: next.Key, Value: next.Value})
	}
}
