package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/zero/zero/internal/must"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/test/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

func TestRemoveNeverGoesThroughAMountOrALink(t *testing.T) {
	data, pod := t.TempDir(), filepath.Join(t.TempDir(), "pod")
	must.Do(t, os.WriteFile(data+"/precious", nil, 0o600), os.MkdirAll(pod+"/deep/mount", 0o700), os.Symlink(data, pod+"/link"))
	for range 2 {
		must.Do(t, unix.Mount(data, pod+"/deep/mount", "", unix.MS_BIND, ""))
	}
	must.Do(t, Remove(pod))
	if _, err := os.Lstat(pod); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the tree is left: %v", err)
	}
	_, err := os.Stat(data + "/precious")
	must.Do(t, err)
}

func TestAReaderNeverSeesAnOlderFileAfterANewerOne(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "set")
	write := func(version int) error {
		content := Content{[]byte(strconv.Itoa(version)), 0o444}
		return WriteSet(dir, version, map[string]Content{"a": content, "sub/b": content}, Owner{})
	}
	must.Do(t, write(1))
	done, betweenReads := make(chan error), make(chan struct{})
	go func() {
		var err error
		for version := 2; version <= 300 && err == nil; version++ {
			<-betweenReads // a read may span one swap, and no more
			err = write(version)
		}
		done <- err
	}()
	for newest := 0; newest < 300; {
		for _, name := range []string{"a", "sub/b"} {
			text, err := os.ReadFile(filepath.Join(dir, name))
			must.Do(t, err)
			version, _ := strconv.Atoi(string(text))
			if version < newest {
				t.Fatalf("%s is of version %d, after %d was seen", name, version, newest)
			}
			newest = version
		}
		select {
		case betweenReads <- struct{}{}:
		default:
		}
	}
	must.Do(t, <-done)
}

// Others reach the agent's files through /proc/PID/root, which is that of its first thread.
func TestMountOverLeavesTheProcessInItsOwnNamespace(t *testing.T) {
	source, target := filepath.Join(t.TempDir(), "source"), filepath.Join(t.TempDir(), "target")
	must.Do(t, os.WriteFile(source, []byte("new"), 0o600), os.WriteFile(target, nil, 0o600))
	pod := exec.Command("sleep", "1000")
	pod.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	must.Do(t, pod.Start())
	defer func() { _, _ = pod.Process.Kill(), pod.Wait() }()
	home, err := os.Readlink("/proc/self/ns/mnt")
	must.Do(t, err)
	for range 200 {
		must.Do(t, MountOver(pod.Process.Pid, source, target))
		if now, err := os.Readlink("/proc/self/ns/mnt"); now != home {
			t.Fatalf("the process moved from %s to %s (%v)", home, now, err)
		}
	}
	if text, err := os.ReadFile("/proc/" + strconv.Itoa(pod.Process.Pid) + "/root" + target); string(text) != "new" {
		t.Errorf("the pod reads %q (%v)", text, err)
	}
}

func TestAWriteDoesNotGoThroughWhatHoldsItsTemporaryName(t *testing.T) {
	dir := t.TempDir()
	path, other := filepath.Join(dir, "key"), filepath.Join(dir, "other")
	if err := errors.Join(os.WriteFile(other, []byte("kept"), 0o644), os.Symlink(other, filepath.Join(dir, ".key.new")),
		WriteDurably(path, []byte("secret"), 0o600)); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{path: "secret", other: "kept"} {
		if got, err := os.ReadFile(name); string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
}
