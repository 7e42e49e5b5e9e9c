// Package foldertar copies a folder's content to and from a tar stream, on any system, while other processes use the folder.
// No name, link or concurrent rename makes it read or write outside. It keeps permission bits and times, and no owners.
package foldertar

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
)

const bufferBytes = 128 << 10

const (
	// leftOutComment starts a comment in an archive, which tar programs ignore. A name follows.
	leftOutComment = "zero left out: "
	reasonSpecial  = "it is not a file, a folder or a link"
)

type packer struct {
	root    *os.Root
	out     *tar.Writer
	buffer  []byte
	skipped func(name, reason string)
}

// Pack writes a folder's files, folders and links. It tells skipped of anything else, or if that is nil, names it in a comment.
func Pack(to io.Writer, dir string, skipped func(name, reason string)) error {
	root, err := openRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	p := packer{root, tar.NewWriter(to), make([]byte, bufferBytes), skipped}
	if err := p.add("."); err != nil {
		return err
	}
	return p.out.Close()
}

// openRoot does not wait at a FIFO, as os.OpenRoot would.
func openRoot(dir string) (*os.Root, error) {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: syscall.ENOTDIR}
	}
	return os.OpenRoot(dir)
}

func (p *packer) add(name string) error {
	info, err := p.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) { // it has gone since its folder was read
		return nil
	} else if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if runtime.GOOS == "windows" { // where every mode says that anyone may write
		header.Mode &^= 0o022
	}
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := p.root.Readlink(name)
		if err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(target)
		return p.out.WriteHeader(header)
	case info.IsDir():
		return p.addFolder(name, header)
	case info.Mode().IsRegular():
		return p.addFile(name, header)
	case p.skipped != nil:
		p.skipped(name, reasonSpecial)
		return nil
	}
	return p.out.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": leftOutComment + name}})
}

// open does not wait at a FIFO that has taken the name meanwhile.
func (p *packer) open(name string) (*os.File, error) {
	return p.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func (p *packer) addFolder(name string, header *tar.Header) error {
	folder, err := p.open(name)
	if err != nil {
		return err
	}
	names, err := folder.Readdirnames(0)
	folder.Close()
	if err != nil {
		return err
	}
	header.Typeflag, header.Name = tar.TypeDir, name+"/"
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	slices.Sort(names)
	for _, child := range names {
		if err := p.add(path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addFile(name string, header *tar.Header) error {
	file, err := p.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	n, err := io.CopyBuffer(p.out, io.LimitReader(file, header.Size), p.buffer)
	if err == nil && n < header.Size {
		err = fmt.Errorf("%q became shorter while it was read", name)
	}
	return err
}
