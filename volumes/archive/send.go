package archive

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// These bound what a sender remembers: about 300 bytes for a name, and 16 for a block.
const maxSentNames, maxSentBlocks = 2_000_000, 32_000_000

// settleTime is how old a file's last change must be before its time of change is relied on to show the next one.
const settleTime = 2 * time.Second

// Sender writes a stream of changes. It remembers what the receiver has, so that one need not answer.
//
// A pod may change the directory during any pass but the last. So each name is opened from its directory's descriptor, and no link
// is followed.
type Sender struct {
	packer
	buffered *bufio.Writer
	counted  *countingWriter
	dir      *os.File

	top *sentName
	// files has all but the directories, by inode.
	files         map[uint64]*sentFile
	names, blocks int

	blockBytes int64
	seed       maphash.Seed
	chunk      []byte
	runs       []byte

	pass int
	last bool
	// settled is the time, in nanoseconds, before which a change is old enough.
	settled int64
}

// sentName is a name that the receiver has.
type sentName struct {
	parent   *sentName
	base     string
	file     *sentFile
	children map[string]*sentName
	removed  bool
}

func (n *sentName) path() string {
	if n.parent == nil {
		return "."
	}
	return path.Join(n.parent.path(), n.base)
}

// sentFile is a file of any type that the receiver has.
type sentFile struct {
	kind  fs.FileMode
	inode uint64
	// version is the source's as it was sent. It is zero if the two may differ though the source still has that version.
	version version
	// names ends with one that is not removed.
	names []*sentName
	pass  int

	length int64
	// sums has, in order, those of the blocks that are not all zeros.
	sums []blockSum
}

// version differs after any change to a file.
type version struct {
	inode           uint64
	changed, length int64
}

func versionOf(info fs.FileInfo) version {
	stat := info.Sys().(*syscall.Stat_t)
	return version{stat.Ino, stat.Ctim.Nano(), stat.Size}
}

type countingWriter struct {
	io.Writer
	count int64
}

func (w *countingWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	w.count += int64(n)
	return n, err
}

// NewSender makes one for the directory of a volume of this size.
func NewSender(to io.Writer, dir *os.File, sizeMiB int) *Sender {
	s := &Sender{
		counted: &countingWriter{Writer: to}, dir: dir, files: map[uint64]*sentFile{}, blockBytes: blockBytesFor(sizeMiB),
		top:  &sentName{base: ".", file: &sentFile{kind: fs.ModeDir}, children: map[string]*sentName{}},
		seed: maphash.MakeSeed(), chunk: make([]byte, maxRunBytes),
	}
	s.buffered = bufio.NewWriterSize(s.counted, 256<<10)
	s.packer = packer{out: tar.NewWriter(s.buffered), buffer: make([]byte, maxAttributeBytes)}
	return s
}

// SendChanges sends what has changed since the last pass, and says how many bytes that took.
// When the context ends it stops early with no error, and the next pass sends the rest.
func (s *Sender) SendChanges(ctx context.Context) (int64, error) {
	before := s.counted.count
	s.settled = time.Now().Add(-settleTime).UnixNano()
	// A write to a mapped page sets the time of change only if the page is clean.
	if err := unix.Syncfs(int(s.dir.Fd())); err != nil {
		return 0, err
	}
	err := s.sendPass(ctx)
	return s.counted.count - before, err
}

// Checkpoint has the receiver put all so far on its disk, and tells it whether little is left.
func (s *Sender) Checkpoint(caughtUp bool) error {
	if caughtUp {
		return s.sendAction(actionCaughtUp, ".")
	}
	return s.sendAction(actionCheckpoint, ".")
}

// Finish makes the last pass, during which nothing may change the directory. Owned says whether that has been given an owner.
func (s *Sender) Finish(ctx context.Context, owned bool) error {
	s.last = true
	if err := errors.Join(s.sendPass(ctx), ctx.Err()); err != nil {
		return err
	}
	if owned {
		return s.sendAction(actionEnd, ".")
	}
	return s.sendAction(actionEndUnowned, ".")
}

// sendPass removes before it adds, so that a volume which is nearly full fits.
func (s *Sender) sendPass(ctx context.Context) error {
	s.pass++
	if err := s.prune(ctx, int(s.dir.Fd()), s.top, "."); err != nil {
		return err
	}
	if err := s.sendDir(ctx, int(s.dir.Fd()), s.top, "."); err != nil {
		return err
	}
	return s.flush()
}

func (s *Sender) flush() error { return errors.Join(s.out.Flush(), s.buffered.Flush()) }

func (s *Sender) sendAction(action, name string) error {
	header := &tar.Header{Format: tar.FormatPAX, Typeflag: tar.TypeReg, Name: name, PAXRecords: map[string]string{actionRecord: action}}
	if err := s.out.WriteHeader(header); err != nil || action == actionRemove {
		return err
	}
	return s.flush()
}

// describe names the file of an error. Before the last pass it drops those that a pod causes by changing a name meanwhile.
func (s *Sender) describe(err error, name string) error {
	failure, ok := errors.AsType[syscall.Errno](err)
	races := []syscall.Errno{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EINVAL, unix.ENXIO, unix.EACCES, unix.EAGAIN, unix.ENODATA}
	switch {
	case !ok:
		return err
	case !s.last && slices.Contains(races, failure):
		return nil
	}
	return fmt.Errorf("sending %.200q: %v", name, failure) // not wrapped, so that only the innermost name is given
}

func openAt(dir int, base string, flags int) (*os.File, error) {
	return os.OpenFile(pathAt(dir, base), flags|os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOATIME, 0)
}

// prune removes from the receiver what a directory no longer has, and shortens the files that have shrunk.
func (s *Sender) prune(ctx context.Context, parent int, n *sentName, name string) error {
	dir, err := openAt(parent, n.base, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	for base, child := range n.children {
		if ctx.Err() != nil {
			return nil
		}
		name := path.Join(name, base)
		info, err := os.Lstat(pathAt(int(dir.Fd()), base))
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && s.isReplaced(child, info):
			err = s.remove(child, name)
		case err != nil:
		case info.IsDir():
			err = s.prune(ctx, int(dir.Fd()), child, name)
		case info.Size() < child.file.length:
			err = s.sendLength(int(dir.Fd()), child, name, info)
		}
		if err := s.describe(err, name); err != nil {
			return err
		}
	}
	return nil
}

// isReplaced reports whether a name must be removed and made again.
func (s *Sender) isReplaced(n *sentName, info fs.FileInfo) bool {
	switch {
	case info.Mode().Type() != n.file.kind:
		return true
	case info.IsDir():
		return false
	}
	now := versionOf(info)
	return s.files[now.inode] != n.file || !info.Mode().IsRegular() && now != n.file.version
}

func (s *Sender) remove(n *sentName, name string) error {
	delete(n.parent.children, n.base)
	n.parent.file.version = version{} // its time has changed at the receiver
	s.forget(n)
	return s.sendAction(actionRemove, name)
}

func (s *Sender) forget(n *sentName) {
	for _, child := range n.children {
		s.forget(child)
	}
	s.names--
	n.removed = true
	f := n.file
	for len(f.names) > 0 && f.names[len(f.names)-1].removed {
		f.names = f.names[:len(f.names)-1]
	}
	if len(f.names) > 0 {
		return
	}
	s.blocks -= len(f.sums)
	if s.files[f.inode] == f {
		delete(s.files, f.inode)
	}
}

// remember notes a name that the receiver is being sent. The file is nil if it is a new one.
func (s *Sender) remember(parent *sentName, base string, f *sentFile, info fs.FileInfo) *sentName {
	if f == nil {
		f = &sentFile{kind: info.Mode().Type(), inode: versionOf(info).inode}
	}
	n := &sentName{parent: parent, base: base, file: f}
	if info.IsDir() {
		n.children = map[string]*sentName{}
	} else {
		s.files[f.inode] = f
	}
	parent.children[base], parent.file.version, f.names = n, version{}, append(f.names, n)
	s.names++
	return n
}

// markSent notes that the receiver has a file as it was when it was described.
func (s *Sender) markSent(f *sentFile, info fs.FileInfo) {
	f.version, f.pass = versionOf(info), s.pass
	if f.version.changed >= s.settled {
		f.version = version{}
	}
}

// sendDir sends a directory's entries, and then its own owner, rights and time.
func (s *Sender) sendDir(ctx context.Context, parent int, n *sentName, name string) error {
	dir, err := openAt(parent, n.base, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	for {
		bases, err := dir.Readdirnames(64)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		for _, base := range bases {
			if ctx.Err() != nil {
				return nil
			}
			name := path.Join(name, base)
			if err := s.describe(s.sendName(ctx, int(dir.Fd()), n, base, name), name); err != nil {
				return err
			}
		}
	}
	if n.file.version == versionOf(info) {
		return nil
	}
	header, err := s.header(pathAt(int(dir.Fd()), "."), name, info)
	if err != nil {
		return err
	}
	s.markSent(n.file, info)
	return s.out.WriteHeader(header)
}

func (s *Sender) sendName(ctx context.Context, dir int, parent *sentName, base, name string) error {
	info, err := os.Lstat(pathAt(dir, base))
	if err != nil || !isCarried(info) {
		return err
	}
	n := parent.children[base]
	if n != nil && s.isReplaced(n, info) {
		if err := s.remove(n, name); err != nil {
			return err
		}
		n = nil
	}
	if n == nil {
		n, err = s.sendNew(dir, parent, base, name, info)
		if err != nil {
			return err
		}
	}
	switch {
	case info.IsDir():
		return s.sendDir(ctx, dir, n, name)
	case !info.Mode().IsRegular(), n.file.version == versionOf(info), n.file.pass == s.pass:
		return nil
	}
	return s.sendContent(ctx, dir, n, name)
}

// sendNew makes a name at the receiver. A directory or a regular file starts empty there.
func (s *Sender) sendNew(dir int, parent *sentName, base, name string, info fs.FileInfo) (*sentName, error) {
	if len(name) > maxNameBytes {
		return nil, fmt.Errorf("the name %.200q is longer than %d bytes; shorten it", name, maxNameBytes)
	}
	if s.names >= maxSentNames {
		return nil, fmt.Errorf("it has more than %d files; export it, and import it on the other node", maxSentNames)
	}
	if f := s.files[versionOf(info).inode]; f != nil && f.kind == info.Mode().Type() {
		link := &tar.Header{Format: tar.FormatPAX, Typeflag: tar.TypeLink, Name: name, Linkname: f.names[len(f.names)-1].path()}
		return s.remember(parent, base, f, info), s.out.WriteHeader(link)
	}
	header, err := s.header(pathAt(dir, base), name, info)
	if err != nil {
		return nil, err
	}
	n := s.remember(parent, base, nil, info)
	switch {
	case info.Mode().IsRegular():
		return n, s.sendRuns(header, 0)
	case !info.IsDir():
		s.markSent(n.file, info)
	}
	return n, s.out.WriteHeader(header)
}
