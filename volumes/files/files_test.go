package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/conformance/lab/sealed"
)

func TestMain(m *testing.M) { sealed.Main(m) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestRemoveNeverGoesThroughAMountOrALink(t *testing.T) {
	data, pod := t.TempDir(), filepath.Join(t.TempDir(), "pod")
	must(t, os.WriteFile(data+"/precious", nil, 0o600), os.MkdirAll(pod+"/deep/mount", 0o700), os.Symlink(data, pod+"/link"))
	for range 2 {
		must(t, unix.Mount(data, pod+"/deep/mount", "", unix.MS_BIND, ""))
	}
	must(t, Remove(pod))
	if _, err := os.Lstat(pod); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the tree is left: %v", err)
	}
	_, err := os.Stat(data + "/precious")
	must(t, err)
}

func TestAReaderNeverSeesAnOlderFileAfterANewerOne(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "set")
	write := func(version int) error {
		content := Content{[]byte(strconv.Itoa(version)), 0o444}
		return WriteSet(dir, version, map[string]Content{"a": content, "sub/b": content}, Owner{})
	}
	must(t, write(1))
	done := make(chan error)
	go func() {
		var err error
		for version := 2; version <= 300 && err == nil; version++ {
			err = write(version)
		}
		done <- err
	}()
	for newest := 0; newest < 300; {
		for _, name := range []string{"a", "sub/b"} {
			text, err := os.ReadFile(filepath.Join(dir, name))
			must(t, err)
			version, _ := strconv.Atoi(string(text))
			if version < newest {
				t.Fatalf("%s is of version %d, after %d was seen", name, version, newest)
			}
			newest = version
		}
	}
	must(t, <-done)
}
