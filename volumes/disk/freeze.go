package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// FIFREEZE and FITHAW of linux/fs.h.
const (
	freezeRequest = 0xc0045877
	thawRequest   = 0xc0045878
)

// volumeMount is a volume and one of its mount points.
type volumeMount struct {
	*volume
	top string
}

// whileFrozen holds back writes to some mounted filesystems while some work is done, and says for how long.
func whileFrozen(mounts []volumeMount, work func() error) (time.Duration, error) {
	var dirs []*os.File
	for _, m := range mounts {
		dir, stop, err := m.startThawer()
		if err != nil {
			return 0, err
		}
		defer stop()
		dirs = append(dirs, dir)
	}
	for _, dir := range dirs {
		_ = unix.Syncfs(int(dir.Fd())) // only shortens the pause: freezing syncs too
	}
	for i, m := range slices.Backward(mounts) {
		inner := work
		work = func() error { return m.freezeFor(dirs[i], inner) }
	}
	began := time.Now()
	err := work()
	return time.Since(began), err
}

// startThawer opens the mount point. The kernel leaves a filesystem frozen when its freezer dies, so a helper process waits to thaw it.
func (m volumeMount) startThawer() (dir *os.File, stop func(), err error) {
	dir, err = os.Open(m.top)
	if err != nil {
		return nil, nil, err
	}
	thawer := exec.Command(m.tools.Thaw[0], m.tools.Thaw[1:]...)
	thawer.ExtraFiles, thawer.SysProcAttr = []*os.File{dir}, &syscall.SysProcAttr{Setsid: true}
	var stdin io.Closer
	// That process shares this lock, so one that a dead agent left cannot thaw a later snapshot.
	err = unix.Flock(int(dir.Fd()), unix.LOCK_EX)
	if err == nil {
		stdin, err = thawer.StdinPipe()
	}
	if err == nil {
		err = thawer.Start()
	}
	if err != nil {
		dir.Close()
		return nil, nil, err
	}
	return dir, func() {
		stdin.Close()
		_ = thawer.Wait() // it finds nothing left to do
		dir.Close()
	}, nil
}

func (v *volume) freezeFor(dir *os.File, work func() error) error {
	v.set(func() { v.frozen = true })
	defer v.set(func() { v.frozen, v.thawedAt = false, time.Now() })
	if err := unix.IoctlSetInt(int(dir.Fd()), freezeRequest, 0); err != nil {
		return fmt.Errorf("freezing the volume: %w", err)
	}
	v.step()
	err := work()
	v.step()
	if thawErr := unix.IoctlSetInt(int(dir.Fd()), thawRequest, 0); thawErr != nil {
		err = errors.Join(err, fmt.Errorf("the volume did not stay frozen while it was copied: %w", thawErr))
	}
	return err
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
