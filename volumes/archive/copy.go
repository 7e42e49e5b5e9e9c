package archive

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Copy gives an empty directory what an archive of another would carry. Owners above a pod's IDs become nobody, as a pod sees them.
func Copy(ctx context.Context, from, to string) (err error) {
	u := unpacker{sparseBudget: math.MaxInt64, buffer: make([]byte, 64*pageBytes)}
	u.root, err = unix.Open(to, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(u.root)
	reader, writer := io.Pipe()
	var packing errgroup.Group
	packing.Go(func() error { return writer.CloseWithError(Pack(writer, from)) })
	defer func() { _, _ = reader.Close(), packing.Wait() }() // Pack's error comes through the pipe
	for in := tar.NewReader(reader); ctx.Err() == nil; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return u.finishDirs("")
		} else if err != nil {
			return err
		}
		header.Uid, header.Gid = podID(header.Uid), podID(header.Gid)
		if err := u.add(ctx, header, in); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, withoutPath(err))
		}
	}
	return ctx.Err()
}

func podID(id int) int {
	const nobody = 65534
	if id > maxID {
		return nobody
	}
	return id
}
