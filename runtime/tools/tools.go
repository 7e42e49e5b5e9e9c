// Package tools gives a debugger its default tools: copies of a fixed list of the node's own programs.
// They need no registry, suit the node's architecture, and are kept up to date with the node.
package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/zero/zero/internal/fsutil"
)

const programs = `sh bash env id hostname uname date sleep timeout kill true false test echo printf stty tty clear
	ls cat cp mv rm mkdir rmdir ln touch chmod chown stat readlink realpath basename dirname mktemp df du dd find xargs tar gzip
	grep sed awk head tail less more vi wc sort uniq cut tr tee seq od base64 sha256sum cmp diff
	ps top pgrep pkill pidof free watch lsof strace
	ip ss netstat ping nc curl wget getent dig nslookup openssl busybox`

// Nothing is taken from /usr/local or /opt, which hold the operator's own files.
var programDirs = []string{"/usr/bin", "/usr/sbin", "/bin", "/sbin"}

// dataFiles are what the programs read: where libraries are, the terminal's description, and the authorities for TLS.
var dataFiles = []string{
	"/etc/ld.so.cache", "/lib/terminfo/x/xterm", "/usr/share/terminfo/x/xterm",
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
}

// Install fills an empty root with those of the programs that the node has, and with their libraries.
func Install(ctx context.Context, root string, owner fsutil.Owner) error {
	found := findPrograms()
	libraries, err := librariesOf(ctx, found)
	if err != nil {
		return err
	}
	if err := makeSkeleton(root); err != nil {
		return err
	}
	for _, program := range found {
		if err := copyFile(program, filepath.Join(root, "usr/bin", filepath.Base(program))); err != nil {
			return err
		}
	}
	for _, file := range slices.Concat(libraries, slices.DeleteFunc(slices.Clone(dataFiles), isUnreadable)) {
		if err := copyFile(file, filepath.Join(root, file)); err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(found, func(program string) bool { return filepath.Base(program) == "busybox" }); i >= 0 {
		linkApplets(ctx, found[i], filepath.Join(root, "usr/bin"))
	}
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, owner.UID, owner.GID))
	})
}

func findPrograms() (found []string) {
	for name := range strings.FieldsSeq(programs) {
		for _, dir := range programDirs {
			if path := filepath.Join(dir, name); !isUnreadable(path) {
				found = append(found, path)
				break
			}
		}
	}
	return found
}

// isUnreadable reports whether a path is anything but a file that every user of the node may read.
func isUnreadable(path string) bool {
	info, err := os.Stat(path)
	return err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0
}

var loadedLibrary = regexp.MustCompile(`\s(/\S+) \(0x`)

func librariesOf(ctx context.Context, programs []string) (paths []string, _ error) {
	ldd := exec.CommandContext(ctx, "ldd", programs...)
	ldd.Env = []string{"PATH=" + strings.Join(programDirs, ":")}
	listing, err := ldd.Output()
	// It also exits with 1 for a script or a static program.
	if exit, ran := errors.AsType[*exec.ExitError](err); err != nil && (!ran || exit.ExitCode() != 1) {
		return nil, fmt.Errorf("listing their libraries: %w", err)
	}
	for _, match := range loadedLibrary.FindAllSubmatch(listing, -1) {
		paths = append(paths, filepath.Clean(string(match[1])))
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

func makeSkeleton(root string) (err error) {
	for _, dir := range []string{"usr/bin", "etc", "root", "tmp"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	return errors.Join(err,
		os.Symlink("usr/bin", filepath.Join(root, "bin")),
		os.WriteFile(filepath.Join(root, "etc/passwd"), []byte("root:x:0:0::/root:/bin/sh\n"), 0o644),
		os.WriteFile(filepath.Join(root, "etc/group"), []byte("root:x:0:\n"), 0o644),
	)
}

// copyFile copies content alone, so no set-user-ID bit or file capability.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	return errors.Join(err, copied.Close())
}

// linkApplets has BusyBox stand in for the programs that the node lacks.
func linkApplets(ctx context.Context, busybox, dir string) {
	applets, _ := exec.CommandContext(ctx, busybox, "--list").Output() // the other tools do without
	for applet := range strings.FieldsSeq(string(applets)) {
		_ = os.Symlink("busybox", filepath.Join(dir, applet)) // fails where the node has the program itself
	}
}
