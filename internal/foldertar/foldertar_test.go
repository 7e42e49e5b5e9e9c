package foldertar

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
)

// archiveOf takes lines such as "dir/", "file", "link -> target" and "name => file".
func archiveOf(lines string) []byte {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for line := range strings.SplitSeq(lines, "\n") {
		header := &tar.Header{Name: line, Mode: 0o4777, Size: 2, Typeflag: tar.TypeReg}
		if name, target, ok := strings.Cut(line, " -> "); ok {
			header = &tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeSymlink}
		} else if name, target, ok := strings.Cut(line, " => "); ok {
			header = &tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeLink}
		} else if strings.HasSuffix(line, "/") {
			header.Typeflag, header.Size = tar.TypeDir, 0
		}
		if out.WriteHeader(header) == nil && header.Size > 0 {
			must.Get(out.Write([]byte("in")))
		}
	}
	_ = out.Close()
	return archive.Bytes()
}

// unpackBesideASecret fails the test if anything outside the folder changes, or anything inside leads there.
func unpackBesideASecret(t *testing.T, archive []byte) (names string, _ error) {
	outside := must.Get(filepath.EvalSymlinks(t.TempDir()))
	dir, secret := filepath.Join(outside, "dir"), filepath.Join(outside, "secret")
	must.Do(t, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(secret, []byte("secret"), 0o600)))
	unpacked := Unpack(bytes.NewReader(archive), dir, Options{Contained: true, Skipped: func(_, _ string) {}})
	if entries := must.Get(os.ReadDir(outside)); len(entries) != 2 || string(must.Get(os.ReadFile(secret))) != "secret" {
		t.Fatalf("it has written outside: %v", entries)
	}
	must.Do(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return nil //nolint:nilerr // a name may be too long to reach from here
		}
		if target, err := filepath.EvalSymlinks(path); err == nil && !strings.HasPrefix(target+"/", dir+"/") {
			t.Errorf("%s leads to %s", path, target)
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Mode()&^0o755 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		if entry.IsDir() {
			_ = os.Chmod(path, 0o700) // so that it can be read and removed
		}
		names += " " + strings.TrimPrefix(path, dir+"/")
		return nil
	}))
	return strings.TrimSpace(names), unpacked
}

var archives = []struct{ lines, names, refusal string }{
	{"./\na/b/c\na/link -> ../a/b/c\nsame => a/b/c\nsame => a/b/c", "a a/b a/b/c a/link same", ""},
	{"../secret", "", "leads out"},
	{"/secret", "", "leads out"},
	{"a/../../secret", "", "leads out"},
	{"link -> ../secret\nother -> /etc\na/link -> ../../secret", "a", ""},
	{"here -> .\nup -> here/..", "here up", ""},
	{"a/\nhere -> .\nhere/up -> ..", "a here", "not a folder"},
	{"a/link -> ../secret\nlink => a/link", "a a/link", ""},
	{"copy => ../secret", "", "leads out"},
	{"a/\na -> .", "a", "unpacking"},
}

func TestNoArchiveLeadsOutOfItsFolder(t *testing.T) {
	for _, c := range archives {
		names, err := unpackBesideASecret(t, archiveOf(c.lines))
		if names != c.names || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%q gives %q and %v; want %q and %q", c.lines, names, err, c.names, c.refusal)
		}
	}
}

func TestAnArchiveThatIsCutShortLeavesOnlyWholeFiles(t *testing.T) {
	const block = 512
	for length, want := range map[int]string{0: "", 2 * block: "whole", 3*block + 1: "whole", 4 * block: "half whole"} {
		if names, err := unpackBesideASecret(t, archiveOf("whole\nhalf")[:length]); names != want || err == nil {
			t.Errorf("%d bytes give %q and %v", length, names, err)
		}
	}
}

func TestTheCopyOfAPrivateFolderIsPrivateEvenIfItIsCutShort(t *testing.T) {
	source := filepath.Join(t.TempDir(), "keys")
	must.Do(t, errors.Join(os.MkdirAll(source+"/old", 0o700), os.WriteFile(source+"/old/key", []byte("secret"), 0o644)))
	var archive bytes.Buffer
	must.Do(t, Pack(&archive, source, nil))
	for _, missing := range []int{0, 1} {
		dir := filepath.Join(t.TempDir(), "new", "keys")
		if err := Unpack(bytes.NewReader(archive.Bytes()[:archive.Len()-missing]), dir, Options{}); (err == nil) != (missing == 0) {
			t.Errorf("with %d bytes missing: %v", missing, err)
		}
		for _, name := range []string{dir, dir + "/old"} {
			if mode := must.Get(os.Stat(name)).Mode().Perm(); mode != 0o700 {
				t.Errorf("with %d bytes missing, %s has the mode %v", missing, name, mode)
			}
		}
	}
}

// swapper puts a link in the place of a folder once a number of bytes have been read.
type swapper struct {
	*bytes.Reader
	left int
	swap func()
}

func (s *swapper) Read(buffer []byte) (int, error) {
	if s.left == 0 {
		s.swap()
	}
	n, err := s.Reader.Read(buffer)
	s.left -= n
	return n, err
}

func TestAFolderThatBecomesALinkMeanwhileLeadsNowhere(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	swap := func() { must.Do(t, errors.Join(os.Remove(dir+"/a"), os.Symlink(outside, dir+"/a"))) }
	err := Unpack(&swapper{bytes.NewReader(archiveOf("a/\na/file")), 512, swap}, dir, Options{})
	if entries := must.Get(os.ReadDir(outside)); err == nil || len(entries) > 0 {
		t.Errorf("got %v, and outside %v", err, entries)
	}
}

func FuzzUnpack(f *testing.F) {
	for _, c := range archives {
		f.Add(c.lines, false)
		f.Add(string(archiveOf(c.lines)), true)
	}
	f.Fuzz(func(t *testing.T, text string, isArchive bool) {
		archive := []byte(text)
		if !isArchive {
			archive = archiveOf(text)
		}
		_, _ = unpackBesideASecret(t, archive)
	})
}
