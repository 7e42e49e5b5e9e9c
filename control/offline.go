package control

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/zero/zero/control/auth"
	"github.com/zero/zero/control/backup"
	"github.com/zero/zero/control/store"
)

// leadOffline begins a term if no control process has one.
func (p *process) leadOffline(ctx context.Context) (*store.Term, error) {
	return p.store.Lead(ctx, func() error { return errors.New("a control process is using the store; stop them all first") })
}

// FinalBackup copies the store of a control service that has been stopped for good. Restoring it loses nothing, so needs no confirmation.
func FinalBackup(ctx context.Context, config Config, to io.Writer) error {
	if _, err := os.Stat(filepath.Join(config.Dir, ClientFile)); err != nil {
		return fmt.Errorf("%w; give control's directory with --dir", err)
	}
	p, err := openDir(ctx, config)
	if err != nil {
		return err
	}
	defer p.close()
	if err := p.openKeys(ctx); err != nil {
		return err
	}
	term, err := p.leadOffline(ctx)
	if err != nil {
		return err
	}
	defer term.Close()
	buffered := bufio.NewWriter(to)
	if err := backup.Write(buffered, p.store.Reader(ctx), p.images, p.vault, true); err != nil {
		return err
	}
	return buffered.Flush()
}

// Restore loads a backup into a store that holds no cluster, for Run to serve with the same Dir, Store and KeyFile.
func Restore(ctx context.Context, config Config, path string) (backup.Manifest, error) {
	return restoreFile(ctx, config, path, nil)
}

func restoreFile(ctx context.Context, config Config, path string, adjust backup.Adjust) (manifest backup.Manifest, err error) {
	key, err := os.ReadFile(config.keyFile())
	if err != nil {
		return manifest, fmt.Errorf("%w; a backup does not hold the secrets' key, so put your copy there or name it with --key-file", err)
	}
	vault, err := auth.OpenVault(key)
	if err != nil {
		return manifest, fmt.Errorf("%s: %w", config.keyFile(), err)
	}
	file, err := os.Open(path)
	if err != nil {
		return manifest, err
	}
	defer file.Close()
	manifest, err = backup.Check(bufio.NewReader(file), vault)
	if err != nil {
		return manifest, fmt.Errorf("%s cannot be restored: %w", path, err)
	}
	if time.Now().Before(manifest.TakenAt) {
		return manifest, fmt.Errorf("the backup was taken at %s, which is later than this machine's time; set the clock first",
			manifest.TakenAt.Format(time.RFC3339))
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return manifest, fmt.Errorf("a backup is read twice, so it must be a plain file: %w", err)
	}
	p, err := openDir(ctx, config)
	if err != nil {
		return manifest, err
	}
	defer p.close()
	if err := backup.CheckEmpty(p.store.Reader(ctx)); err != nil {
		return manifest, err
	}
	term, err := p.leadOffline(ctx)
	if err != nil {
		return manifest, err
	}
	defer term.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	if err := backup.Restore(bufio.NewReader(file), term, p.store.Shared(), p.images, vault, adjust); err != nil {
		return manifest, errors.Join(context.Cause(ctx), err)
	}
	return manifest, nil
}
