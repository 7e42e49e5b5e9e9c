package foldertar

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The limits of an archive.
const (
	maxNameBytes = 4096
	// maxFolderBytes bounds the names of its folders together, which are remembered to its end.
	maxFolderBytes = 64 << 20
)

const usualFolderMode = 0o755

// PartialPrefix starts the name of a file that is still being written.
const PartialPrefix = ".zero-partial-"

// Options say how far an archive is trusted.
type Options struct {
	// Contained leaves out each link that could lead out of the folder, and refuses a name that goes through a link.
	// It also keeps anyone but the user from writing what is unpacked.
	Contained bool
	// Skipped is told of each entry that is left out, here or by Pack. If it is nil, an entry that cannot be made is an error.
	Skipped func(name, reason string)
}

// folder is one that entries have gone into. Its mode and time are set last, and only if the archive has both made and described it.
type folder struct {
	made, described bool
	mode            fs.FileMode
	modified        time.Time
}

type unpacker struct {
	Options
	root        *os.Root
	folders     map[string]folder
	folderBytes int
}

// Unpack adds an archive's entries to a folder, in place of any files of their names. Each file appears whole or not at all.
// A folder that is missing is made, and gets the mode of the archive's entry ".".
func Unpack(from io.Reader, dir string, options Options) error {
	_, err := os.Stat(dir)
	missing := errors.Is(err, fs.ErrNotExist)
	if missing {
		if err := os.MkdirAll(dir, usualFolderMode); err != nil {
			return err
		}
	}
	root, err := openRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := unpacker{Options: options, root: root, folders: map[string]folder{".": {made: missing}}}
	for in := tar.NewReader(markedEnd{from}); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("the archive is not a whole tar file: %w", err)
		}
		if err := u.add(header, in); err != nil {
			return fmt.Errorf("unpacking %.200q: %w", header.Name, err)
		}
	}
	if _, err := io.Copy(io.Discard, from); err != nil { // only the stream's own end shows that nothing is missing
		return err
	}
	return u.finishFolders()
}

// markedEnd makes the input's end an error, so that only the end marker ends an archive. Package tar also accepts it between entries.
type markedEnd struct{ io.Reader }

func (r markedEnd) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// localName refuses a name that leads out, or that this system would read otherwise than tar does.
func localName(name string) (string, error) {
	clean := path.Clean(name)
	if _, err := filepath.Localize(strings.ToValidUTF8(clean, "_")); err != nil || len(clean) > maxNameBytes {
		return "", errors.New("the name leads out of the folder, or is not one that this system allows")
	}
	return clean, nil
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		if name, ok := strings.CutPrefix(header.PAXRecords["comment"], leftOutComment); ok && u.Skipped != nil {
			u.Skipped(name, reasonSpecial)
		}
		return nil
	}
	name, err := localName(header.Name)
	if err != nil {
		return err
	}
	mode := fs.FileMode(header.Mode & 0o777)
	if u.Contained {
		mode &^= 0o022
	}
	if header.Typeflag == tar.TypeDir {
		return u.addFolder(name, mode, header.ModTime)
	}
	if err := u.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		if err := WriteFile(u.root, name, content, func(file *os.File) error { return file.Chmod(mode) }); err != nil {
			return err
		}
		return u.root.Chtimes(name, time.Time{}, header.ModTime)
	case tar.TypeSymlink:
		return u.addLink(name, header.Linkname)
	case tar.TypeLink:
		return u.addHardLink(name, header.Linkname)
	}
	return u.skip(name, reasonSpecial)
}

func (u *unpacker) skip(name, reason string) error {
	if u.Skipped == nil {
		return errors.New(reason)
	}
	u.Skipped(name, reason)
	return nil
}

func (u *unpacker) addFolder(name string, mode fs.FileMode, modified time.Time) error {
	if err := u.makeFolder(name); err != nil {
		return err
	}
	made := u.folders[name].made
	u.folders[name] = folder{made, true, mode, modified}
	// A private folder is so before anything goes into it, since the archive may be cut short.
	if meanwhile := mode&usualFolderMode | 0o700; made && meanwhile != usualFolderMode {
		return u.root.Chmod(name, meanwhile)
	}
	return nil
}

func (u *unpacker) makeFolder(name string) error {
	if _, known := u.folders[name]; known {
		return nil
	}
	const overhead = 64
	u.folderBytes += len(name) + overhead
	if u.folderBytes > maxFolderBytes {
		return errors.New("the archive has too many folders")
	}
	if err := u.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	err := u.root.Mkdir(name, usualFolderMode)
	made := err == nil
	if errors.Is(err, fs.ErrExist) {
		stat := u.root.Stat
		if u.Contained {
			stat = u.root.Lstat
		}
		var info fs.FileInfo
		info, err = stat(name)
		if err == nil && !info.IsDir() {
			err = fmt.Errorf("%.200q is a file or a link, and not a folder", name)
		}
	}
	if err == nil {
		u.folders[name] = folder{made: made}
	}
	return err
}

func (u *unpacker) addLink(name, target string) error {
	if u.Contained {
		// A clean target climbs only at its start, through folders that are known to be no links.
		target = path.Clean(target)
		if _, err := localName(path.Join(path.Dir(name), target)); err != nil || path.IsAbs(target) {
			return u.skip(name, "it is a link that leads out of the folder")
		}
	}
	return replace(u.root, name, func(partial string) error { return u.root.Symlink(filepath.FromSlash(target), partial) })
}

func (u *unpacker) addHardLink(name, target string) error {
	target, err := localName(target)
	if err != nil {
		return err
	}
	info, err := u.root.Lstat(target)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() { // a link would mean something else in another folder
		return u.skip(name, "it is a second name for what is not a file")
	}
	if existing, err := u.root.Lstat(name); err == nil && os.SameFile(existing, info) { // a rename would leave both names
		return nil
	}
	return replace(u.root, name, func(partial string) error { return u.root.Link(target, partial) })
}

func (u *unpacker) finishFolders() error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.folders))) {
		if f := u.folders[name]; f.made && f.described {
			if err := errors.Join(u.root.Chtimes(name, time.Time{}, f.modified), u.root.Chmod(name, f.mode)); err != nil {
				return err
			}
		}
	}
	return nil
}

// replace has something made under another name, which it then renames or removes.
func replace(root *os.Root, name string, create func(partial string) error) error {
	partial := path.Join(path.Dir(name), PartialPrefix+strconv.FormatUint(rand.Uint64(), 36))
	err := create(partial)
	if err == nil {
		err = root.Rename(partial, name)
	}
	if err != nil {
		_ = root.Remove(partial) // it may not have been made
	}
	return err
}

var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// WriteFile creates or replaces a file once all its content has come. Finish sets its mode, which is private until then.
func WriteFile(root *os.Root, name string, content io.Reader, finish func(*os.File) error) error {
	return replace(root, name, func(partial string) error {
		file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		buffer := buffers.Get().(*[bufferBytes]byte)
		defer buffers.Put(buffer)
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, buffer[:])
		if err == nil {
			err = finish(file)
		}
		return errors.Join(err, file.Close())
	})
}
