package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/store"
	"github.com/zero/zero/internal/fsutil"
	"github.com/zero/zero/schemas/mirrors"
)

// lockDir makes the directory this process's alone, and gives its absolute path.
func lockDir(dir string) (absolute string, unlock func(), err error) {
	if dir == "" {
		return "", nil, errors.New("control needs a directory for its store and keys")
	}
	absolute, err = filepath.Abs(dir)
	if err != nil {
		return "", nil, err
	}
	if err := os.MkdirAll(absolute, 0o700); err != nil {
		return "", nil, err
	}
	lock, err := fsutil.Lock(filepath.Join(absolute, "control.lock"))
	if errors.Is(err, fsutil.ErrLocked) {
		err = fmt.Errorf("another control service is running in %s; stop it, or use another directory", absolute)
	}
	if err != nil {
		return "", nil, err
	}
	return absolute, func() { lock.Close() }, nil
}

// openDir locks the directory and opens the store.
func openDir(ctx context.Context, config Config) (p *process, err error) {
	p = &process{config: config}
	p.dir, p.unlock, err = lockDir(config.Dir)
	if err != nil {
		return nil, err
	}
	if config.Store == "" {
		err = p.checkNotShared()
	}
	if err == nil {
		p.images, err = images.Open(filepath.Join(p.dir, "images"))
	}
	if err == nil {
		p.images.Mirrors, err = mirrors.FromEnvironment()
	}
	switch {
	case err != nil:
	case config.Store == "":
		p.store, err = store.OpenSQLite(ctx, filepath.Join(p.dir, sqliteFile))
	default:
		p.store, err = p.openShared(ctx)
	}
	if err != nil {
		p.unlock()
		return nil, err
	}
	return p, nil
}

// A directory serves one kind of store, so that a forgotten or mistaken --store cannot start an empty cluster in it.
const sharedMark = "uses-postgresql"

func (p *process) has(name string) bool {
	_, err := os.Stat(filepath.Join(p.dir, name))
	return err == nil
}

func (p *process) checkNotShared() error {
	if p.has(sharedMark) {
		return errors.New(p.dir + " belongs to a cluster whose store is PostgreSQL; give its URL with --store, or use another directory")
	}
	return nil
}

func (p *process) openShared(ctx context.Context) (*store.Store, error) {
	if p.has(sqliteFile) {
		return nil, errors.New(p.dir +
			" holds a SQLite store; leave --store out, or use another directory: `zero backup restore --help` says how to move a cluster")
	}
	shared, err := store.OpenPostgres(ctx, p.config.Store)
	if err == nil && !p.has(sharedMark) {
		err = fsutil.WriteDurably(filepath.Join(p.dir, sharedMark), nil, 0o600)
		if err != nil {
			shared.Close()
		}
	}
	return shared, err
}
