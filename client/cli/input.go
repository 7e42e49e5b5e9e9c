package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/term"

	"github.com/zero/zero/client/specfile"
)

// standardInput stands for standard input wherever a verb takes a file.
const standardInput = specfile.StandardInput

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func openInput(path string) (*os.File, error) {
	if path == standardInput {
		return os.Stdin, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil && info.IsDir() {
		file.Close()
		return nil, fmt.Errorf("%s is a directory; name a file", path)
	}
	return file, nil
}

func openArchive(path string) (*os.File, error) {
	if path == standardInput && isTerminal(os.Stdin) {
		return nil, errors.New("standard input is a terminal; pipe an archive in, or name its file")
	}
	return openInput(path)
}

// inputName is what messages call a file.
func inputName(path string) string { return specfile.Name(path) }

// readInput is for a file that the user names, which may be a terminal or a pipe that never ends.
func readInput(ctx context.Context, path string, limit int) ([]byte, error) {
	return interruptibly(ctx, func() ([]byte, error) { return readAtMost(path, limit) })
}

func readAtMost(path string, limit int) ([]byte, error) {
	file, err := openInput(path)
	if err != nil {
		return nil, err
	}
	if file != os.Stdin {
		defer file.Close()
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB, the most that Zero reads; check that it is the right file",
			inputName(path), limit>>20)
	}
	return data, err
}

// interruptibly gives up on a read when the context ends. The process is then about to exit.
func interruptibly[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var data T
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// wholeNumber reads an argument that the usage calls by a name.
func wholeNumber(name, text string, least int) (int, error) {
	number, err := strconv.Atoi(text)
	if err != nil || number < least {
		return 0, fmt.Errorf("%s must be a whole number, %d or more, not %q", name, least, text)
	}
	return number, nil
}
