package console

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// Open starts the user's browser on a file that only the user can read, and that leads on to the link.
// It returns once a browser has come in or the context has ended, and removes the file.
func (c *Console) Open(ctx context.Context) error {
	command, err := browserCommand()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "zero-console-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "open.html")
	page := `<!doctype html><title>Zero</title><meta http-equiv="refresh" content="0; url=` + c.Link() + `">`
	if err := os.WriteFile(file, []byte(page), 0o600); err != nil {
		return err
	}
	browser := exec.Command(command[0], append(command[1:], file)...)
	if err := browser.Start(); err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() { // a browser that was not running yet may outlive the console
		if err := browser.Wait(); err != nil {
			failed <- fmt.Errorf("%s: %w", command[0], err)
		}
	}()
	select {
	case err = <-failed:
	case <-c.guard.admitted:
	case <-ctx.Done():
	}
	return err
}

func browserCommand() ([]string, error) {
	switch named := os.Getenv("BROWSER"); {
	case named != "":
		return []string{named}, nil
	case os.Getenv("SUDO_USER") != "":
		return nil, errors.New("under sudo, it would be root's")
	case runtime.GOOS == "darwin":
		return []string{"open"}, nil
	case runtime.GOOS == "windows":
		return []string{"rundll32", "url.dll,FileProtocolHandler"}, nil
	case os.Getenv("DISPLAY") == "" && os.Getenv("WAYLAND_DISPLAY") == "":
		return nil, errors.New("there is no display")
	}
	return []string{"xdg-open"}, nil
}
