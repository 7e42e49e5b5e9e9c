package nft

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/zero/zero/internal/fsutil"
)

// When one end of a TCP connection has closed its sending side, the kernel forgets the flow after a minute of silence,
// and with it the translation that the other end's answer needs.
const (
	closeWaitFile   = "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close_wait"
	establishedFile = "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established"
	// closeWaitBackup keeps the machine's own value.
	closeWaitBackup = "close-wait-timeout"
	// closeWaitSeconds is less than an open connection's five days, since a peer that never closes its side uses up the pod's flows.
	closeWaitSeconds = 24 * 60 * 60
)

// raiseCloseWait never lowers the timeout, nor raises it above that of an open connection.
func raiseCloseWait(runDir string) error {
	present, err := readNumber(closeWaitFile)
	if err != nil {
		return err
	}
	established, err := readNumber(establishedFile)
	if err != nil {
		return err
	}
	wanted := min(established, closeWaitSeconds)
	if present >= wanted {
		return nil
	}
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return err
	}
	if err := fsutil.Write(filepath.Join(runDir, closeWaitBackup), []byte(strconv.Itoa(present)), 0o600); err != nil {
		return err
	}
	return os.WriteFile(closeWaitFile, []byte(strconv.Itoa(wanted)), 0)
}

func restoreCloseWait(runDir string) error {
	backup := filepath.Join(runDir, closeWaitBackup)
	value, err := os.ReadFile(backup)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := os.WriteFile(closeWaitFile, value, 0); err != nil {
		return err
	}
	return os.Remove(backup)
}
