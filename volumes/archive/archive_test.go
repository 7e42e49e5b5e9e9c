package archive

import (
	"archive/tar"
	"bytes"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/must"
)

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return string(output)
}

const (
	makeFiles = `mkdir -p closed/inner empty; echo text >closed/inner/file; ln closed/inner/file twin
		ln -s /etc/passwd absolute; ln -s ../.. relative
		mkfifo pipe; mknod whiteout c 0 0; truncate -s 8M sparse; echo end >>sparse
		echo odd >"$(printf 'not\377utf8\nline')"; echo long >$(printf '%0200d' 0)
		chown -h 65535:33 twin absolute closed .; chmod 4750 twin; chmod 2500 closed; touch -d '2001-02-03 04:05:06.789' closed twin`
	listing = `find . -printf '%p %y %m %U:%G %n %l %T@\n' | sort; find . -type f -exec md5sum {} + | sort`
)

func TestFilesComeBackAsTheyWere(t *testing.T) {
	from := t.TempDir()
	shell(t, from, makeFiles)
	const attribute = "user.a=b%3D"
	if err := unix.Setxattr(from+"/closed", attribute, []byte("\x00value"), 0); err != nil {
		t.Fatal(err)
	}
	var own bytes.Buffer
	if err := Pack(&own, from); err != nil {
		t.Fatal(err)
	}
	for maker, archive := range map[string]string{"Pack": own.String(),
		"GNU tar": shell(t, from, "tar --format=posix --xattrs --sparse -c .")} {
		to := t.TempDir()
		if owned, err := Unpack(t.Context(), strings.NewReader(archive), to, 16); err != nil || !owned {
			t.Fatalf("%s: %t, %v", maker, owned, err)
		}
		if got, want := shell(t, to, listing), shell(t, from, listing); got != want {
			t.Errorf("%s: got\n%swant\n%s", maker, got, want)
		}
		value := make([]byte, 6)
		if _, err := unix.Getxattr(to+"/closed", attribute, value); err != nil || string(value) != "\x00value" {
			t.Errorf("%s: the attribute is %q: %v", maker, value, err)
		}
		shell(t, to, "test $(stat -c %b sparse) -lt 100")
	}
}

func TestACLsAndCapabilitiesAreCarried(t *testing.T) {
	from := t.TempDir()
	shell(t, from, "mkdir dir; echo text >file")
	// user::rw-, user:54321:rw-, group::---, mask::rw- and other::---; and cap_net_bind_service=ep.
	acl := must.Get(hex.DecodeString("02000000" + "01000600ffffffff" + "0200060031d40000" + "04000000ffffffff" + "10000600ffffffff" +
		"20000000ffffffff"))
	capability := must.Get(hex.DecodeString("01000002" + "00040000" + "000000000000000000000000"))
	attributes := []struct {
		file, name string
		value      []byte
	}{{"/file", "system.posix_acl_access", acl}, {"/dir", "system.posix_acl_default", acl}, {"/file", "security.capability", capability}}
	for _, a := range attributes {
		must.Do(t, unix.Setxattr(from+a.file, a.name, a.value, 0))
	}
	var own bytes.Buffer
	must.Do(t, Pack(&own, from))
	for maker, archive := range map[string]string{
		"Pack": own.String(), "tar --xattrs": shell(t, from, "tar --xattrs -c ."),
		"tar --acls": shell(t, from, "tar --acls --xattrs --xattrs-include='security.*' -c ."),
	} {
		to := t.TempDir()
		must.Get(Unpack(t.Context(), strings.NewReader(archive), to, 16))
		for _, a := range attributes {
			value := make([]byte, len(a.value))
			if _, err := unix.Getxattr(to+a.file, a.name, value); err != nil || !bytes.Equal(value, a.value) {
				t.Errorf("%s: %s is %x: %v", maker, a.name, value, err)
			}
		}
	}
}

func TestAnExportWithLongHolesCanBeImported(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	shell(t, from, "truncate -s 65M sparse") // more than maxSparseness times the volume
	var archive bytes.Buffer
	must.Do(t, Pack(&archive, from))
	if _, err := Unpack(t.Context(), &archive, to, 1); err != nil {
		t.Fatal(err)
	}
	shell(t, to, "cmp sparse "+from+"/sparse")
}

func TestAnArchiveCutAtAnyBlockIsRefused(t *testing.T) {
	from := t.TempDir()
	shell(t, from, "echo one >a; head -c 1024 /dev/zero >b; echo long >$(printf '%0200d' 0)")
	var whole bytes.Buffer
	if err := Pack(&whole, from); err != nil {
		t.Fatal(err)
	}
	for length := 0; length < whole.Len(); length += tarBlock / 2 {
		if _, err := Unpack(t.Context(), bytes.NewReader(whole.Bytes()[:length]), t.TempDir(), 16); !errors.Is(err, ErrRefused) {
			t.Errorf("%d of %d bytes: %v", length, whole.Len(), err)
		}
	}
}

func archiveOf(t *testing.T, headers ...tar.Header) []byte {
	t.Helper()
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, header := range headers {
		if err := out.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		_, _ = out.Write(bytes.Repeat([]byte("x"), int(header.Size)))
	}
	_ = out.Close()
	return archive.Bytes()
}

// siblingDirs makes a directory to unpack into, and one beside it, with a check that nothing but the first has changed.
func siblingDirs(t *testing.T) (inside, outside string, check func()) {
	top := t.TempDir()
	shell(t, top, "mkdir inside outside; echo secret >outside/file")
	const state = `find . -mindepth 1 -path ./inside -prune -o -printf '%p %m %U %n %s %T@ %C@\n' | sort`
	before := shell(t, top, state)
	return top + "/inside", top + "/outside", func() {
		t.Helper()
		if after := shell(t, top, state); after != before {
			t.Errorf("outside the volume, got\n%swant\n%s", after, before)
		}
	}
}

func TestAnArchiveStaysInsideItsVolume(t *testing.T) {
	inside, outside, check := siblingDirs(t)
	file := func(name string) tar.Header { return tar.Header{Name: name, Size: 1} }
	entry := func(kind byte, name, target string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Linkname: target, Uid: 9, Mode: 0o777}
	}
	link := entry(tar.TypeSymlink, "link", outside)
	whole := archiveOf(t, file("a"), file("b"))
	for _, c := range []struct {
		why     string
		archive []byte
	}{
		{"leads out", archiveOf(t, file("../outside/new"))},
		{"leads out", archiveOf(t, file("a/../../outside/new"))},
		{"leads out", archiveOf(t, file(outside+"/new"))},
		{"leads out", archiveOf(t, entry(tar.TypeLink, "twin", "../outside/file"))},
		{"through a link", archiveOf(t, link, file("link/new"))},
		{"through a link", archiveOf(t, link, entry(tar.TypeDir, "link", ""))},
		{"through a link", archiveOf(t, link, entry(tar.TypeLink, "twin", "link/file"))},
		{"twice", archiveOf(t, entry(tar.TypeSymlink, "link", outside+"/file"), file("link"))},
		{"twice", archiveOf(t, entry(tar.TypeDir, "dir", ""), entry(tar.TypeSymlink, "dir", outside))},
		{"twice", archiveOf(t, entry(tar.TypeSymlink, ".", outside))},
		{"device", archiveOf(t, entry(tar.TypeBlock, "disk", ""))},
		{"device", archiveOf(t, tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3})},
		{"--xattrs", archiveOf(t, tar.Header{Name: "a", PAXRecords: map[string]string{"SCHILY.acl.access": "user:alice:rw-\n"}})},
		{"do not fit", []byte(shell(t, t.TempDir(), "truncate -s 1T sparse; tar --format=posix --sparse -c sparse"))},
		{"above 65535", archiveOf(t, tar.Header{Name: "a", Gid: 65536})},
		{"longer than", archiveOf(t, file(strings.Repeat("d/", 2000)+"a"))},
		{"do not fit", []byte(shell(t, t.TempDir(), "truncate -s 1T sparse; tar --sparse -c sparse"))},
		{"cut short", whole[:1024]},
		{"cut short", whole[:1536]},
		{"cut short", whole[:len(whole)-1024]},
		{"not a tar archive", []byte(shell(t, outside, "tar -cz file"))},
		{"holds nothing", archiveOf(t)},
		{"holds nothing", []byte(shell(t, t.TempDir(), "/sbin/mkfs.ext4 -q image 1M >&2; cat image"))},
	} {
		if _, err := Unpack(t.Context(), bytes.NewReader(c.archive), inside, 16); !errors.Is(err, ErrRefused) ||
			!strings.Contains(err.Error(), c.why) {
			t.Errorf("want a refusal with %q, and got %v", c.why, err)
		}
		check()
		shell(t, inside, "rm -rf ./*")
	}
}

func TestNoMixOfEntriesLeavesTheVolume(t *testing.T) {
	inside, outside, check := siblingDirs(t)
	random := rand.New(rand.NewPCG(1, 2))
	names := []string{".", "a", "b", "a/b", "a/file", "b/a/file", "a/outside/file", "..", "../outside", outside, outside + "/file"}
	kinds := []byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo}
	accepted := 0
	for range 1000 {
		headers := make([]tar.Header, 1+random.IntN(4))
		for i := range headers {
			headers[i] = tar.Header{
				Typeflag: kinds[random.IntN(len(kinds))], Name: names[random.IntN(7)], Linkname: names[random.IntN(len(names))],
				Uid: 9, Mode: 0o777,
				PAXRecords: map[string]string{attributePrefix + "user.mark": "x"},
			}
		}
		if _, err := Unpack(t.Context(), bytes.NewReader(archiveOf(t, headers...)), inside, 16); err == nil {
			accepted++
		}
		if err := errors.Join(os.RemoveAll(inside), os.Mkdir(inside, 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	check()
	if accepted < 100 {
		t.Errorf("only %d archives were accepted", accepted)
	}
}
