package sealed

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Loops maps each loop device that is backed by a file under dir to that file. Loop devices belong to no namespace.
func Loops(dir string) map[string]string {
	loops := map[string]string{}
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		// Once its mount namespace is gone the path has lost its start, so the folder's unique name decides.
		backing, err := os.ReadFile(file)
		if err == nil && strings.Contains(string(backing), "/"+filepath.Base(dir)+"/") {
			loops["/dev/"+strings.Split(file, "/")[3]] = strings.TrimSpace(string(backing))
		}
	}
	return loops
}

func detachLoops(dir string) (failed error) {
	for device := range Loops(dir) {
		file, err := os.Open(device)
		if err == nil {
			// While it is held open the device cannot pass to another owner, so this second look is final.
			if _, ours := Loops(dir)[device]; ours {
				err = unix.IoctlSetInt(int(file.Fd()), unix.LOOP_CLR_FD, 0)
			}
			file.Close()
		}
		if err != nil && !errors.Is(err, unix.ENXIO) {
			failed = errors.Join(failed, fmt.Errorf("detaching %s: %w", device, err))
		}
	}
	return failed
}
