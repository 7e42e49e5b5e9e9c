package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/containerd/containerd/v2/core/mount"
	continuity "github.com/containerd/continuity/fs"
	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/zero/zero/runtime/sandbox"
)

const maxAccountFileBytes = 8 << 20

// Image is an unpacked image.
type Image struct {
	// Layers are its directories, topmost first.
	Layers []string
	Env    []string
	// UnmappedFile names a file whose owner no pod has, or is "". It walks the image when first called.
	UnmappedFile func() string

	view          []mount.Mount
	passwd, group []byte
}

func readImage(ctx context.Context, view []mount.Mount, env []string) (*Image, error) {
	image := &Image{Layers: layerDirs(view[0]), Env: env, view: view}
	image.UnmappedFile = sync.OnceValue(image.findUnmappedFile)
	return image, mount.WithReadonlyTempMount(ctx, view, func(root string) (err error) {
		image.passwd, err = readInside(root, "/etc/passwd")
		if err == nil {
			image.group, err = readInside(root, "/etc/group")
		}
		return err
	})
}

// readInside reads a file of an image, whose links may point anywhere and whose files may be devices.
func readInside(root, name string) ([]byte, error) {
	path, err := continuity.RootPath(root, name)
	if err != nil {
		return nil, err
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxAccountFileBytes:
		return nil, fmt.Errorf("the image's %s is not a plain file of at most %d MiB", name, maxAccountFileBytes>>20)
	}
	return os.ReadFile(path)
}

// ReadDir calls read with the path at which one of the image's directories is mounted meanwhile. It does not
// if the image has no such directory, or only a bare mount point: one that is empty, is root's and has mode 755.
func (i *Image) ReadDir(ctx context.Context, dir string, read func(path string) error) error {
	return mount.WithReadonlyTempMount(ctx, i.view, func(root string) error {
		from, err := continuity.RootPath(root, dir)
		var entries []fs.DirEntry
		if err == nil {
			entries, err = os.ReadDir(from)
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			return nil
		} else if err != nil {
			return err
		}
		var stat syscall.Stat_t
		if err := syscall.Stat(from, &stat); err != nil {
			return err
		}
		if len(entries) == 0 && stat.Uid == 0 && stat.Gid == 0 && stat.Mode&0o7777 == 0o755 {
			return nil
		}
		return read(from)
	})
}

// User resolves USER or USER:GROUP as Docker does, and gives the user's home.
func (i *Image) User(name string) (specs.User, string, error) {
	found, err := user.GetExecUser(name, &user.ExecUser{Home: "/"}, bytes.NewReader(i.passwd), bytes.NewReader(i.group))
	if err != nil {
		return specs.User{}, "", fmt.Errorf(`the image has no user %q (%w): set "user" to one that it has, or to a number`, name, err)
	}
	resolved := specs.User{UID: uint32(found.Uid), GID: uint32(found.Gid), AdditionalGids: []uint32{uint32(found.Gid)}}
	for _, id := range append([]int{found.Uid, found.Gid}, found.Sgids...) {
		if id < 0 || id >= sandbox.IDs {
			return specs.User{}, "",
				fmt.Errorf(`the user %q has the user or group ID %d, and a pod's IDs end at %d: set "user" to a lower one`,
					name, id, sandbox.IDs-1)
		}
	}
	for _, id := range found.Sgids {
		if id != found.Gid {
			resolved.AdditionalGids = append(resolved.AdditionalGids, uint32(id))
		}
	}
	return resolved, found.Home, nil
}

// WithAccounts gives the image as if it had these texts of /etc/passwd and /etc/group. It keeps its own for one that is nil.
func (i *Image) WithAccounts(passwd, group []byte) *Image {
	changed := *i
	if passwd != nil {
		changed.passwd = passwd
	}
	if group != nil {
		changed.group = group
	}
	return &changed
}

// MissingAccounts gives, by path, the lines that /etc/passwd and /etc/group need to name a user and its group.
// Many programs fail under a number that has no name.
func (i *Image) MissingAccounts(runAs specs.User) map[string]string {
	missing := map[string]string{}
	users, err := user.ParsePasswdFilter(bytes.NewReader(i.passwd), func(u user.User) bool { return u.Uid == int(runAs.UID) })
	if err == nil && len(users) == 0 && runAs.UID != 0 {
		missing["/etc/passwd"] = nextLine(i.passwd, fmt.Sprintf("%d:*:%[1]d:%d:container user:/:/bin/sh", runAs.UID, runAs.GID))
	}
	groups, err := user.ParseGroupFilter(bytes.NewReader(i.group), func(g user.Group) bool { return g.Gid == int(runAs.GID) })
	if err == nil && len(groups) == 0 && runAs.GID != 0 {
		missing["/etc/group"] = nextLine(i.group, fmt.Sprintf("%d:x:%[1]d:", runAs.GID))
	}
	return missing
}

// nextLine is what to append to a text, whose last line may lack its end.
func nextLine(text []byte, line string) string {
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		line = "\n" + line
	}
	return line + "\n"
}

func (i *Image) findUnmappedFile() (found string) {
	for _, layer := range i.Layers {
		_ = filepath.Walk(layer, func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			if stat, ok := info.Sys().(*syscall.Stat_t); ok && max(stat.Uid, stat.Gid) >= sandbox.IDs {
				found = fmt.Sprintf("%q (owner %d:%d)", strings.TrimPrefix(path, layer), stat.Uid, stat.Gid)
				return filepath.SkipAll
			}
			return nil
		})
		if found != "" {
			break
		}
	}
	return found
}
