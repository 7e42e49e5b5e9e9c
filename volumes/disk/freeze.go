package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// FIFREEZE and FITHAW of linux/fs.h.
const (
	freezeRequest = 0xc0045877
	thawRequest   = 0xc0045878
)

// whileFrozen holds back writes to a mounted filesystem while some work is done, and says for how long.
// The kernel leaves a filesystem frozen when its freezer dies, so a helper process waits to thaw it.
func (v *volume) whileFrozen(top string, work func() error) (time.Duration, error) {
	dir, err := os.Open(top)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	// That process shares this lock, so one that a dead agent left cannot thaw a later snapshot.
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return 0, err
	}
	thawer := exec.Command(v.tools.Thaw[0], v.tools.Thaw[1:]...)
	thawer.ExtraFiles, thawer.SysProcAttr = []*os.File{dir}, &syscall.SysProcAttr{Setsid: true}
	stdin, err := thawer.StdinPipe()
	if err != nil {
		return 0, err
	}
	if err := thawer.Start(); err != nil {
		return 0, err
	}
	defer func() {
		stdin.Close()
		_ = thawer.Wait() // it finds nothing left to do
	}()
	_ = unix.Syncfs(int(dir.Fd())) // only shortens the pause: freezing syncs too
	began := time.Now()
	v.set(func() { v.frozen = true })
	defer v.set(func() { v.frozen, v.thawedAt = false, time.Now() })
	if err := unix.IoctlSetInt(int(dir.Fd()), freezeRequest, 0); err != nil {
		return 0, fmt.Errorf("freezing the volume: %w", err)
	}
	v.step()
	err = work()
	v.step()
	if thawErr := unix.IoctlSetInt(int(dir.Fd()), thawRequest, 0); thawErr != nil {
		err = errors.Join(err, fmt.Errorf("the volume did not stay frozen while it was copied: %w", thawErr))
	}
	return time.Since(began), err
}

// FrozenSince reports whether a volume has been frozen at any moment since a time.
func (all *Volumes) FrozenSince(id string, since time.Time) bool {
	v := all.volume(id)
	all.mu.Lock()
	defer all.mu.Unlock()
	return v.frozen || v.thawedAt.After(since)
}

// ThawAfterParent is the helper process of whileFrozen. When its input ends, it thaws the filesystem of descriptor 3.
func ThawAfterParent() error {
	_, _ = io.Copy(io.Discard, os.Stdin)
	return thaw(os.NewFile(3, "volume"))
}

func thawPath(top string) error {
	dir, err := os.Open(top)
	if err != nil {
		return err
	}
	defer dir.Close()
	return thaw(dir)
}

func thaw(dir *os.File) error {
	if err := unix.IoctlSetInt(int(dir.Fd()), thawRequest, 0); err != nil && !errors.Is(err, unix.EINVAL) { // EINVAL: not frozen
		return fmt.Errorf("thawing %s: %w", dir.Name(), err)
	}
	return nil
}
