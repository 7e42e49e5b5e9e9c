package helper

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/zero/zero/internal/foldertar"
)

// FileOption starts the process that serves one call on files. It runs in the container as its user, so the kernel resolves each path
// there. It is not the helper itself, which a slow disk or a large archive would otherwise hold up or get killed.
const FileOption = "--file"

// Operation is what a call does with a path.
type Operation string

// The operations.
const (
	ReadFile     Operation = "read"
	WriteFile    Operation = "write"
	RemoveFile   Operation = "remove"
	StatFile     Operation = "stat"
	ListFiles    Operation = "list"
	MakeFolder   Operation = "mkdir"
	MoveFile     Operation = "move"
	ReadArchive  Operation = "pack"
	WriteArchive Operation = "unpack"
)

// File is a call on files. Its paths are absolute, and need not be UTF-8.
type File struct {
	Operation Operation `json:"operation"`
	Path      []byte    `json:"path"`
	To        []byte    `json:"to,omitzero"`
	Mode      *int      `json:"mode,omitzero"`
	Recursive bool      `json:"recursive,omitzero"`
	// Depth and Limit bound a list.
	Depth int `json:"depth,omitzero"`
	Limit int `json:"limit,omitzero"`
}

func (s *server) forkForFile(request *File, conn int) error {
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	// It gets none of the container's variables.
	_, err = syscall.ForkExec("/proc/self/exe", []string{"zero-init", FileOption, string(text)},
		&syscall.ProcAttr{Env: []string{"GOMAXPROCS=1", "GOGC=25"}, Files: []uintptr{0, 1, 2, uintptr(conn)}})
	if err != nil {
		return startFailure("zero-init", err)
	}
	return nil
}

// ServeFile serves the call that follows FileOption, on the connection that is its first descriptor after the standard ones.
func ServeFile(text string) error {
	frames := &Frames{Conn: os.NewFile(3, "connection")}
	request, err := Decode[File]([]byte(text))
	if err == nil {
		err = request.serve(frames)
	}
	if err != nil {
		return Send(frames, KindFailed, failureOf(err))
	}
	return frames.Write(KindDone, nil)
}

func (f *File) serve(frames *Frames) (err error) {
	entries := &entrySender{frames: frames}
	name, to := string(f.Path), string(f.To)
	described := name
	switch f.Operation {
	case ReadFile:
		return readFile(name, frames.Writer(KindStdout))
	case RemoveFile:
		return remove(name, f.Recursive)
	case ListFiles:
		return entries.list(name, f.Depth, f.Limit)
	case ReadArchive:
		out := bufio.NewWriterSize(frames.Writer(KindStdout), MaxDataBytes)
		if err := foldertar.Pack(out, name, nil); err != nil {
			return err
		}
		return out.Flush()
	case WriteArchive:
		return foldertar.Unpack(&inputReader{frames: frames}, name, foldertar.Options{})
	case WriteFile:
		described, err = writeFile(name, f.Mode, &inputReader{frames: frames})
	case MakeFolder:
		err = makeFolder(name, f.Mode)
	case MoveFile:
		described, err = to, move(name, to)
	case StatFile:
	default:
		err = errors.New("the call is not known")
	}
	if err != nil {
		return err
	}
	_, err = entries.send(described)
	return err
}

// inputReader ends well only at the frame that says so.
type inputReader struct {
	frames *Frames
	rest   []byte
	ended  bool
}

func (r *inputReader) Read(buffer []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.ended {
			return 0, io.EOF
		}
		kind, data, err := r.frames.Read()
		if err != nil {
			return 0, errors.New("the content was cut short")
		}
		r.rest, r.ended = data, kind == KindInputEnd
	}
	n := copy(buffer, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func checkRegular(name string, info fs.FileInfo) error {
	if info.IsDir() {
		return &fs.PathError{Op: "open", Path: name, Err: unix.EISDIR}
	}
	if !info.Mode().IsRegular() {
		return &Failure{Cause: name + " is a device, a socket or a FIFO"}
	}
	return nil
}

func readFile(name string, to io.Writer) error {
	// The links under /proc can lead to what is not the container's, such as this program.
	fd, err := unix.Openat2(unix.AT_FDCWD, name,
		&unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return &fs.PathError{Op: "open", Path: name, Err: err}
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		err = checkRegular(name, info)
	}
	if err == nil {
		_, err = io.CopyBuffer(to, struct{ io.Reader }{file}, make([]byte, MaxDataBytes))
	}
	return err
}

// split leaves .. to the kernel, for which it follows links.
func split(name string) (dir, base string) { return path.Split(strings.TrimRight(name, "/")) }

func makeFolders(dir string) error { return os.MkdirAll("/"+strings.TrimLeft(dir, "/"), 0o755) }

// followLinks gives the path that a link at the end of one leads to, which need not exist.
func followLinks(name string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(name)
		if err != nil {
			return name, nil //nolint:nilerr // it is no link
		}
		if dir, _ := split(name); !path.IsAbs(target) {
			target = dir + target
		}
		name = target
	}
	return "", &fs.PathError{Op: "open", Path: name, Err: unix.ELOOP}
}

// writeFile gives the path that it has written.
func writeFile(name string, mode *int, content io.Reader) (string, error) {
	name, err := followLinks(name)
	if err != nil {
		return "", err
	}
	if strings.HasSuffix(name, "/") {
		return "", &fs.PathError{Op: "open", Path: name, Err: unix.EISDIR}
	}
	wanted := unix.Stat_t{Mode: 0o644}
	info, err := os.Stat(name)
	exists := err == nil
	if exists {
		if err := checkRegular(name, info); err != nil {
			return "", err
		}
		// A rename would replace a file that the user may not write.
		if err := errors.Join(unix.Access(name, unix.W_OK), unix.Stat(name, &wanted)); err != nil {
			return "", &fs.PathError{Op: "open", Path: name, Err: err}
		}
		wanted.Mode &= 0o777
	}
	if mode != nil {
		wanted.Mode = uint32(*mode)
	}
	dir, base := split(name)
	if err := makeFolders(dir); err != nil {
		return "", err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	err = foldertar.WriteFile(root, base, content, func(file *os.File) error {
		if exists {
			_ = file.Chown(int(wanted.Uid), int(wanted.Gid)) // only root can give a file away
		}
		return unix.Fchmod(int(file.Fd()), wanted.Mode)
	})
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = &fs.PathError{Op: "write", Path: name, Err: errno}
	}
	return name, err
}

func makeFolder(name string, mode *int) error {
	dir, _ := split(name)
	if err := makeFolders(dir); err != nil {
		return err
	}
	if mode == nil {
		mode = new(0o755)
	}
	if err := os.Mkdir(name, 0o700); err != nil {
		return err
	}
	return unix.Chmod(name, uint32(*mode))
}

func move(from, to string) error {
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	dir, _ := split(to)
	if err := makeFolders(dir); err != nil {
		return err
	}
	return os.Rename(from, to)
}

func remove(name string, recursive bool) error {
	dir, base := split(name)
	if base == "" || base == "." || base == ".." {
		return &Failure{Cause: name + " does not end in the name of what to remove"}
	}
	if _, err := os.Lstat(dir + base); err != nil {
		return err
	}
	if recursive {
		return os.RemoveAll(dir + base)
	}
	return os.Remove(dir + base)
}
