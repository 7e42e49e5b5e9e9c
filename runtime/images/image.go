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

	passwd, group []byte
}

func readImage(ctx context.Context, view []mount.Mount, env []string) (*Image, error) {
	image := &Image{Layers: layerDirs(view[0]), Env: env}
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
