package e2b

import (
	"cmp"
	"context"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

// filesystem is a sandbox's files, as one user has them.
type filesystem struct{ files client.Files }

func (s sandbox) serveFilesystem(c *rpc, method string) {
	f := filesystem{s.unit().Files("", c.user())}
	switch method {
	case "Stat":
		unary(c, f.stat)
	case "ListDir":
		unary(c, f.list)
	case "MakeDir":
		unary(c, f.makeFolder)
	case "Move":
		unary(c, f.move)
	case "Remove":
		unary(c, f.remove)
	case "WatchDir", "CreateWatcher", "GetWatcherEvents", "RemoveWatcher":
		c.finish(unserved("Filesystem."+method, "list the folder, or run a program that watches it"))
	default:
		c.finish(unserved("Filesystem."+method, ""))
	}
}

type entry struct {
	Name        string    `json:"name"`
	Type        string    `json:"type,omitzero"`
	Path        string    `json:"path"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	ModifiedAt  time.Time `json:"modifiedTime"`
	LinkTarget  string    `json:"symlinkTarget,omitzero"`
}

// entryOf gives a link the type of what it leads to, since older SDKs know no other than files and folders.
func entryOf(file api.FileEntry) entry {
	bits, _ := strconv.ParseUint(file.Mode, 8, 32) // Zero has written it
	mode := fs.FileMode(bits).Perm()
	e := entry{
		Name: file.Name, Path: file.Path, Size: file.Size, Mode: uint32(mode), Owner: file.Owner, Group: file.Group,
		ModifiedAt: file.ModifiedAt.UTC(), LinkTarget: file.LinkTarget,
	}
	switch cmp.Or(file.TargetType, file.Type) {
	case api.TypeFile:
		e.Type = "FILE_TYPE_FILE"
	case api.TypeFolder:
		e.Type = "FILE_TYPE_DIRECTORY"
	case api.TypeLink:
		e.Type = "FILE_TYPE_SYMLINK"
	}
	switch file.Type {
	case api.TypeFolder:
		mode |= fs.ModeDir
	case api.TypeLink:
		mode |= fs.ModeSymlink
	}
	e.Permissions = mode.String()
	return e
}

type pathRequest struct {
	Path  string `json:"path"`
	Depth int    `json:"depth"`
}

type entryAnswer struct {
	Entry entry `json:"entry"`
}

type listAnswer struct {
	Entries []entry `json:"entries"`
}

func (f filesystem) stat(ctx context.Context, request pathRequest) (entryAnswer, error) {
	file, err := f.files.Stat(ctx, cmp.Or(request.Path, "."))
	return entryAnswer{entryOf(file)}, err
}

func (f filesystem) list(ctx context.Context, request pathRequest) (list listAnswer, _ error) {
	found, err := f.files.List(ctx, cmp.Or(request.Path, "."), min(max(request.Depth, 1), api.MaxListDepth))
	if found.Truncated {
		return list, api.Errorf(api.TooLarge, "the folder has over %d entries to that depth; list less of it", api.MaxFileEntries)
	}
	for _, file := range found.Entries {
		level := 1 + strings.Count(file.Path, "/") - strings.Count(found.Entries[0].Path, "/")
		if file.Unreadable && level < request.Depth { // the SDKs have no flag for it, and would show it as empty
			return listAnswer{}, api.Errorf(api.Forbidden, "open %s: permission denied", file.Path)
		}
		list.Entries = append(list.Entries, entryOf(file))
	}
	return list, err
}

func (f filesystem) makeFolder(ctx context.Context, request pathRequest) (entryAnswer, error) {
	file, err := f.files.MakeFolder(ctx, request.Path, "")
	if api.Is(err, api.Conflict) {
		if found, statErr := f.files.Stat(ctx, request.Path); statErr == nil && cmp.Or(found.TargetType, found.Type) == api.TypeFolder {
			err = api.Errorf(exists, "%v", err)
		}
	}
	return entryAnswer{entryOf(file)}, err
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func (f filesystem) move(ctx context.Context, request moveRequest) (entryAnswer, error) {
	file, err := f.files.Move(ctx, request.Source, request.Destination)
	return entryAnswer{entryOf(file)}, err
}

// remove succeeds for a path that is missing, as envd's does.
func (f filesystem) remove(ctx context.Context, request pathRequest) (empty, error) {
	err := f.files.Remove(ctx, request.Path, true)
	if api.Is(err, api.NotFound) {
		_, err = f.files.Stat(ctx, "/") // which fails if the sandbox is what is missing
	}
	return empty{}, err
}
