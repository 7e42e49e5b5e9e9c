package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/backuprun"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/target"
	"github.com/zero/zero/internal/fsutil"
)

// Recover loads a backup from a target into a store that holds no cluster, with the secrets' key, for Run to serve with the same Dir,
// Store and KeyFile. That cluster has no nodes, and restores its volumes as nodes join.
func Recover(ctx context.Context, config Config, from *backuprun.Recovery) (result backuprun.Recovered, _ error) {
	if _, err := os.Stat(filepath.Join(config.Dir, ClientFile)); err == nil {
		return result, fmt.Errorf("%s has served a cluster, and a restore overwrites nothing; give a new --dir or, "+
			"on an installed machine, run `zero uninstall --purge` first", config.Dir)
	}
	scratch := filepath.Join(config.Dir, backuprun.ScratchFolder)
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return result, err
	}
	defer os.RemoveAll(scratch)
	var key bytes.Buffer
	if err := from.Dump(ctx, target.KeyFile, scratch, &key); err != nil {
		return result, err
	}
	if err := placeKey(config.keyFile(), key.Bytes()); err != nil {
		return result, err
	}
	file, err := os.Create(filepath.Join(scratch, target.StoreFile))
	if err != nil {
		return result, err
	}
	defer file.Close()
	if err := from.Dump(ctx, target.StoreFile, scratch, file); err != nil {
		return result, err
	}
	_, err = restoreFile(ctx, config, file.Name(), func(tx *state.Tx, vault *auth.Vault) (err error) {
		result, err = from.Adjust(tx, vault)
		return err
	})
	return result, err
}

func placeKey(path string, key []byte) error {
	there, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fsutil.WriteDurably(path, key, 0o600)
	case err == nil && !bytes.Equal(there, key):
		return fmt.Errorf("%s holds another cluster's key, and a restore overwrites nothing; give a new --dir or --key-file", path)
	}
	return err
}
