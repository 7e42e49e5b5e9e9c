// Package archive turns a volume's files into a tar archive, and an untrusted archive into a volume's files.
package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// attributePrefix starts the name of the record that carries an extended attribute, as GNU tar writes it.
const attributePrefix = "SCHILY.xattr."

// maxAttributeBytes is the kernel's limit on an attribute's value, and on a file's list of names.
const maxAttributeBytes = 64 << 10

// isArchived reports whether an extended attribute travels. No pod can set the others, which belong to one host.
// A file's capabilities, like its set-user-ID bit, have no effect on a volume, which is mounted nosuid.
// The two of an overlay are a kept root's: they mark the image's directories that were replaced or renamed.
func isArchived(attribute string) bool {
	if attribute == "trusted.overlay.opaque" || attribute == "trusted.overlay.redirect" {
		return true
	}
	return strings.HasPrefix(attribute, "user.") || strings.HasPrefix(attribute, "system.posix_acl_") || attribute == "security.capability"
}

// isWhiteout reports whether a file is the one device that a pod can make: 0:0, with which an overlay marks what was deleted.
func isWhiteout(info fs.FileInfo) bool {
	return info.Mode()&fs.ModeCharDevice != 0 && info.Sys().(*syscall.Stat_t).Rdev == 0
}

// isCarried leaves out sockets and real devices.
func isCarried(info fs.FileInfo) bool {
	return info.Mode()&(fs.ModeSocket|fs.ModeDevice) == 0 || isWhiteout(info)
}

type packer struct {
	out *tar.Writer
	// linked holds the first name of each file that has several.
	linked map[uint64]string
	buffer []byte
}

// Pack writes all that a directory holds, but for sockets and real devices. Nothing may change the directory meanwhile.
func Pack(to io.Writer, dir string) error {
	p := packer{tar.NewWriter(to), map[uint64]string{}, make([]byte, 4*maxAttributeBytes)}
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		name := "." + strings.TrimPrefix(path, dir)
		if err == nil && isCarried(info) {
			err = p.add(path, name, info)
		}
		if err != nil {
			return fmt.Errorf("packing %.200q: %w", name, withoutPath(err))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.out.Close()
}

// withoutPath drops the node's own path from an error.
func withoutPath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

// header describes the file at a path, without following a link there.
func (p *packer) header(path, name string, info fs.FileInfo) (_ *tar.Header, err error) {
	stat := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{
		Format: tar.FormatPAX, Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: info.ModTime(),
	}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
		if err != nil {
			return nil, err
		}
	case info.Mode()&fs.ModeNamedPipe != 0:
		header.Typeflag = tar.TypeFifo
	case isWhiteout(info):
		header.Typeflag = tar.TypeChar
	default:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	}
	header.PAXRecords, err = p.attributes(path)
	return header, err
}

func (p *packer) add(path, name string, info fs.FileInfo) error {
	header, err := p.header(path, name, info)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if first, seen := p.linked[stat.Ino]; seen {
		header.Typeflag, header.Linkname, header.Size, header.PAXRecords = tar.TypeLink, first, 0, nil
	} else if stat.Nlink > 1 && !info.IsDir() {
		p.linked[stat.Ino] = name
	}
	if err := p.out.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NOATIME, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyBuffer(p.out, io.LimitReader(file, header.Size), p.buffer)
	return err
}

func (p *packer) attributes(path string) (map[string]string, error) {
	length, err := unix.Llistxattr(path, p.buffer[:maxAttributeBytes])
	if err != nil || length == 0 {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(p.buffer[:length]), "\x00") {
		if !isArchived(name) {
			continue
		}
		length, err := unix.Lgetxattr(path, name, p.buffer[:maxAttributeBytes])
		if err != nil {
			return nil, err
		}
		records[attributePrefix+escapeName.Replace(name)] = string(p.buffer[:length])
	}
	return records, nil
}

// A record's name cannot hold an equals sign.
var (
	escapeName   = strings.NewReplacer("%", "%25", "=", "%3D")
	unescapeName = strings.NewReplacer("%25", "%", "%3D", "=")
)
