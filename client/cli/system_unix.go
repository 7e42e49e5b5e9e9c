//go:build unix

package cli

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

// watchResizes reports changes of the terminal's size until it is stopped.
func watchResizes() (_ <-chan os.Signal, stop func()) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	return resized, func() { signal.Stop(resized) }
}

// enableEscapes reports whether a terminal takes the codes for colour and redrawing.
func enableEscapes(*os.File) bool { return true }

// isPrivate tells a file that zero dev wrote from one that another user or a checkout left, to be sent secrets.
func isPrivate(path string) bool {
	for _, part := range []string{filepath.Dir(path), path} {
		var stat syscall.Stat_t
		if syscall.Lstat(part, &stat) != nil || stat.Uid != 0 && int(stat.Uid) != os.Geteuid() &&
			fmt.Sprint(stat.Uid) != os.Getenv("SUDO_UID") {
			return false
		}
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o077 == 0
}
