package helper

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"
)

// Entry describes a file.
type Entry struct {
	Path       string    `json:"path"`
	Mode       uint32    `json:"mode"` // with the type, as stat has it
	Size       int64     `json:"size"`
	UID        int       `json:"uid"`
	GID        int       `json:"gid"`
	Owner      string    `json:"owner"`
	Group      string    `json:"group"`
	ModifiedAt time.Time `json:"modified_at"`
	LinkTarget string    `json:"link_target,omitzero"`
	// TargetMode is that of what a link leads to.
	TargetMode uint32 `json:"target_mode,omitzero"`
	// RawPath is set where JSON cannot carry Path.
	RawPath    []byte `json:"raw_path,omitzero"`
	Unreadable bool   `json:"unreadable,omitzero"`
}

type entrySender struct {
	frames        *Frames
	users, groups map[uint32]string
	sent          int
}

func (e *entrySender) send(name string) (fs.FileInfo, error) {
	info, err := os.Lstat(name)
	if err != nil {
		return nil, err
	}
	if e.users == nil {
		e.users, e.groups = namesIn("/etc/passwd"), namesIn("/etc/group")
	}
	stat := info.Sys().(*syscall.Stat_t)
	const lastTime = 253402300799 // in the year 9999, past which JSON has no times
	entry := Entry{Path: path.Clean(name), Mode: stat.Mode, Size: stat.Size, UID: int(stat.Uid), GID: int(stat.Gid),
		Owner: e.users[stat.Uid], Group: e.groups[stat.Gid],
		ModifiedAt: time.Unix(min(max(stat.Mtim.Sec, 0), lastTime), stat.Mtim.Nsec).UTC()}
	if info.Mode()&fs.ModeSymlink != 0 {
		entry.LinkTarget, _ = os.Readlink(name) // it may have gone since
		if target, err := os.Stat(name); err == nil {
			entry.TargetMode = target.Sys().(*syscall.Stat_t).Mode
		}
	}
	if !utf8.ValidString(entry.Path) {
		entry.RawPath = []byte(entry.Path)
	}
	if info.IsDir() {
		folder, err := openFolder(name)
		if err == nil {
			folder.Close()
		}
		entry.Unreadable = errors.Is(err, fs.ErrPermission)
	}
	e.sent++
	return info, Send(e.frames, KindEntry, entry)
}

// openFolder also needs the right to search the folder, without which none of its entries can be described.
func openFolder(dir string) (*os.File, error) {
	folder, err := os.OpenFile(dir+"/.", os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		failure.Path = dir
	}
	return folder, err
}

// list sends up to a limit of entries. It passes over what goes meanwhile, and over the content of a folder that it may not read.
func (e *entrySender) list(dir string, depth, limit int) error {
	folder, err := openFolder(dir)
	if err != nil {
		return err
	}
	names, err := folder.Readdirnames(limit)
	folder.Close()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if e.sent >= limit {
			break
		}
		info, err := e.send(dir + "/" + name)
		if err == nil && info.IsDir() && depth > 1 {
			err = e.list(dir+"/"+name, depth-1, limit)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

// namesIn gives the first name for each id in the first MiB of a passwd or group file.
func namesIn(file string) map[uint32]string {
	names := map[uint32]string{}
	opened, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return names
	}
	defer opened.Close()
	for lines := bufio.NewScanner(io.LimitReader(opened, 1<<20)); lines.Scan(); {
		fields := strings.SplitN(lines.Text(), ":", 4)
		if len(fields) < 3 {
			continue
		}
		if id, err := strconv.ParseUint(fields[2], 10, 32); err == nil && names[uint32(id)] == "" {
			names[uint32(id)] = fields[0]
		}
	}
	return names
}
