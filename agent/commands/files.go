package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"strconv"
	"sync"
	"syscall"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/runtime/helper"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
)

var operations = map[string]helper.Operation{
	api.ReadFile.Name: helper.ReadFile, api.WriteFile.Name: helper.WriteFile, api.RemoveFile.Name: helper.RemoveFile,
	api.StatFile.Name: helper.StatFile, api.ListFiles.Name: helper.ListFiles, api.MakeFolder.Name: helper.MakeFolder,
	api.MoveFile.Name: helper.MoveFile, api.ReadArchive.Name: helper.ReadArchive, api.WriteArchive.Name: helper.WriteArchive,
}

// maxListBytes bounds a list's entries, as the helper sends them.
const maxListBytes = 4 << 20

// File serves a call on a container's files, with the bodies of its route. It closes the input, whose end must be io.EOF only if
// all of it has come.
func (p *Pod) File(ctx context.Context, container Container, request *link.FileRequest, in io.ReadCloser, out io.Writer) error {
	var feeding sync.WaitGroup
	defer feeding.Wait()
	defer in.Close()
	endUse, err := p.BeginUse()
	if err != nil {
		return err
	}
	defer endUse()
	a, err := p.account(ctx, container, request.User)
	if err != nil {
		return err
	}
	conn, err := p.connect(ctx, container, a)
	if err != nil {
		return explain(ctx, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	file := &helper.File{
		Operation: operations[request.Route], Mode: request.Mode,
		Path: []byte(cmp.Or(a.resolve(string(request.Path)), "/")), To: []byte(a.resolve(string(request.To))),
		Recursive: request.Recursive, Depth: request.Depth, Limit: api.MaxFileEntries + 1,
	}
	if err := conn.send(ctx, helper.Request{File: file}); err != nil {
		return explain(ctx, err)
	}
	if file.Operation == helper.WriteFile || file.Operation == helper.WriteArchive {
		feeding.Go(func() {
			_, err := io.CopyBuffer(conn.frames.Writer(helper.KindInput), in, make([]byte, helper.MaxDataBytes))
			if err == nil {
				_ = conn.frames.Write(helper.KindInputEnd, nil) // if it has failed, its answer says why
			}
		})
	}
	return explain(ctx, answerFile(conn, file.Operation, out))
}

// answerFile passes on content as it comes, and entries once it has all.
func answerFile(conn *connection, operation helper.Operation, out io.Writer) error {
	hasContent := operation == helper.ReadFile || operation == helper.ReadArchive
	var list api.FileEntries
	for listBytes := 0; !list.Truncated; {
		kind, data, err := conn.next()
		switch {
		case err != nil:
			return err
		case kind == helper.KindDone:
			return sendEntries(list, operation, out)
		case kind == helper.KindStdout && hasContent:
			if _, err := out.Write(data); err != nil {
				return err
			}
		case kind != helper.KindEntry:
			return errGone
		case len(list.Entries) == api.MaxFileEntries || listBytes+len(data) > maxListBytes:
			list.Truncated = true
		default:
			entry, err := helper.Decode[helper.Entry](data)
			if err != nil {
				return errors.Join(errGone, err)
			}
			list.Entries, listBytes = append(list.Entries, fileEntry(entry)), listBytes+len(data)
		}
	}
	return sendEntries(list, operation, out)
}

func sendEntries(list api.FileEntries, operation helper.Operation, out io.Writer) error {
	switch operation {
	case helper.ListFiles:
		return json.MarshalWrite(out, list)
	case helper.WriteFile, helper.StatFile, helper.MakeFolder, helper.MoveFile:
		if len(list.Entries) != 1 {
			return errGone
		}
		return json.MarshalWrite(out, list.Entries[0])
	}
	if list.Truncated {
		return errGone
	}
	return nil
}

func fileEntry(e helper.Entry) api.FileEntry {
	return api.FileEntry{
		Name: path.Base(e.Path), Path: e.Path, Type: fileType(e.Mode), Size: e.Size, Mode: fmt.Sprintf("%04o", e.Mode&0o7777),
		UID: e.UID, GID: e.GID, Owner: cmp.Or(e.Owner, strconv.Itoa(e.UID)), Group: cmp.Or(e.Group, strconv.Itoa(e.GID)),
		ModifiedAt: e.ModifiedAt, LinkTarget: e.LinkTarget, TargetType: fileType(e.TargetMode),
		EscapedPath: url.QueryEscape(string(e.RawPath)), Unreadable: e.Unreadable,
	}
}

func fileType(mode uint32) api.FileType {
	switch mode & syscall.S_IFMT {
	case 0:
		return ""
	case syscall.S_IFREG:
		return api.TypeFile
	case syscall.S_IFDIR:
		return api.TypeFolder
	case syscall.S_IFLNK:
		return api.TypeLink
	}
	return api.TypeOther
}
