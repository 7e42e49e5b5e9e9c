package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

// meter counts the bytes that pass through it.
type meter struct {
	io.Reader
	bytes atomic.Int64
}

func (m *meter) Read(buffer []byte) (int, error) {
	n, err := m.Reader.Read(buffer)
	m.bytes.Add(int64(n))
	return n, err
}

// metered does a transfer, and says each second how far it has come.
func (a *app) metered(m *meter, what string, transfer func() error) error {
	defer a.notes.endProgress()
	done := make(chan error, 1)
	go func() { done <- transfer() }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(time.Second):
			a.progress(fmt.Sprintf("%s: %s so far", what, byteSize(m.bytes.Load())))
		}
	}
}

// writeWhole makes a file, for its owner alone, that takes its name only once it is whole and on the disk.
func writeWhole(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; name one, or use - and redirect the output", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
