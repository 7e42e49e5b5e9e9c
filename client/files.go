package client

import (
	"context"
	"io"
	"strconv"

	"github.com/zero/zero/schemas/api"
)

// Files makes the calls on a container's files. A missing path is an api.NotFound error, one that the user may not use is
// api.Forbidden, one of the wrong type is api.Invalid, and one that is in the way, or a full disk, is api.Conflict.
type Files struct {
	unit            Unit
	container, user string
}

// Files names a container, and the user whose rights the calls have. Either may be empty, for the default.
func (u Unit) Files(container, user string) Files { return Files{u, container, user} }

func (f Files) at(path string) Target {
	return f.unit.at().With("path", path).With("container", f.container).With("user", f.user)
}

// Read opens a file. If it is cut short, reading ends with an error other than io.EOF.
func (f Files) Read(ctx context.Context, path string) (io.ReadCloser, error) {
	return f.unit.client.Open(ctx, api.ReadFile.Endpoint, f.at(path), nil)
}

// Write creates or replaces a file, whole or not at all, with any missing folders above it. The mode is octal, or empty for the default.
func (f Files) Write(ctx context.Context, path, mode string, content io.Reader) (api.FileEntry, error) {
	return Send[api.FileEntry](ctx, f.unit.client, api.WriteFile.Endpoint, f.at(path).With("mode", mode), content)
}

// Stat describes a path, and does not follow a link at its end.
func (f Files) Stat(ctx context.Context, path string) (api.FileEntry, error) {
	return Get(ctx, f.unit.client, api.StatFile, f.at(path))
}

// List lists a folder, to a depth of at least 1.
func (f Files) List(ctx context.Context, path string, depth int) (api.FileEntries, error) {
	return Get(ctx, f.unit.client, api.ListFiles, f.at(path).With("depth", strconv.Itoa(depth)))
}

// MakeFolder creates a folder that does not exist, with any missing ones above it. The mode is as for Write.
func (f Files) MakeFolder(ctx context.Context, path, mode string) (api.FileEntry, error) {
	return Get(ctx, f.unit.client, api.MakeFolder, f.at(path).With("mode", mode))
}

// Move renames a file or a folder.
func (f Files) Move(ctx context.Context, path, to string) (api.FileEntry, error) {
	return Get(ctx, f.unit.client, api.MoveFile, f.at(path).With("to", to))
}

// Remove removes a file, a link or a folder, which must be empty unless recursive is set.
func (f Files) Remove(ctx context.Context, path string, recursive bool) error {
	_, err := Get(ctx, f.unit.client, api.RemoveFile, f.at(path).With("recursive", strconv.FormatBool(recursive)))
	return err
}

// ReadArchive opens a folder's content as a tar file. The pod has made it, so it is not to be trusted.
func (f Files) ReadArchive(ctx context.Context, path string) (io.ReadCloser, error) {
	return f.unit.client.Open(ctx, api.ReadArchive.Endpoint, f.at(path), nil)
}

// WriteArchive unpacks a tar file into a folder, which is created if it is missing.
func (f Files) WriteArchive(ctx context.Context, path string, archive io.Reader) error {
	_, err := Send[api.None](ctx, f.unit.client, api.WriteArchive.Endpoint, f.at(path), archive)
	return err
}
