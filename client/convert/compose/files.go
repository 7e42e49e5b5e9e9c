package compose

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"unicode/utf8"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/zero/zero/client/convert"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// content is a file that has been read.
type content struct {
	data []byte
	// executable and private are what its mode on this machine says. Some programs refuse a key that others may read.
	executable, private bool
}

func isText(data []byte) bool { return utf8.Valid(data) && !bytes.Contains(data, []byte{0}) }

func readFile(name string) (content, error) {
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return content{}, err
	case !info.Mode().IsRegular():
		return content{}, fmt.Errorf("%s is not a plain file, and nothing else of the host can be mounted; connect over the network", name)
	case info.Size() > maxSecretBytes:
		return content{}, fmt.Errorf("%s is larger than the 1 MiB that a file may have; mount its folder, or put it in the image", name)
	}
	data, err := os.ReadFile(name)
	return content{data, info.Mode()&0o111 != 0, info.Mode()&0o044 == 0}, err
}

// readFolder reads a folder that holds only a few files of text, and reports false for any other.
func readFolder(dir string) (map[string]content, bool) {
	const maxFiles, maxBytes = 128, spec.MaxTextBytes / 4
	contents, size := map[string]content{}, 0
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		full := filepath.Join(dir, name)
		if err != nil || entry.IsDir() && !isEmpty(full) {
			return err
		}
		if !entry.Type().IsRegular() {
			return fs.ErrInvalid
		}
		file, err := readFile(full)
		contents[name], size = file, size+len(file.data)
		if len(contents) > maxFiles || size > maxBytes || !isText(file.data) {
			return fs.ErrInvalid
		}
		return err
	})
	return contents, err == nil
}

// folderMiB estimates the room that a folder's files take in a volume. It passes over what it may not read.
func folderMiB(dir string) int {
	const bytesForEachFile = 8 << 10
	var size int64
	_ = fs.WalkDir(os.DirFS(dir), ".", func(_ string, entry fs.DirEntry, _ error) error {
		if entry == nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size() + bytesForEachFile
		}
		return nil
	})
	return mebibytes(types.UnitBytes(size))
}

// readableMode is for secrets too, since many images start as root and read their files as another user.
const readableMode = "0444"

// file gives a pod's file. It is a secret if it holds a password, is no text, or is kept from the other users of this machine.
func (c *converter) file(s *service, name string, from content) spec.File {
	if !isText(from.data) || c.passwords.isSecretFile(name, string(from.data)) {
		return c.secretFile(s, name, from)
	}
	if from.private && len(from.data) > 0 {
		from.private = false // its mode may come from a strict umask alone, so it stays readable in the container
		return c.secretFile(s, name, from)
	}
	file := spec.File{Text: new(string(from.data))}
	if from.executable {
		file.Mode = "0555"
	}
	return file
}

func (c *converter) secretFile(s *service, name string, from content) spec.File {
	file := spec.File{Secret: c.addSecret(s, name, from.data), Mode: readableMode}
	if from.executable {
		file.Mode = "0555"
	} else if from.private {
		file.Mode = "" // a secret's default, for its owner alone
	}
	return file
}

// mountFile keeps all of a service's single files in one set.
func (s *service) mountFile(target string, file spec.File) {
	if s.singleFiles == "" {
		s.singleFiles = put(&s.pod.Files, "config", spec.FileSet{})
	}
	set := s.pod.Files[s.singleFiles]
	s.mount(spec.Mount{Path: target, Files: s.singleFiles, File: put(&set, path.Base(target), file)})
}

func (c *converter) secretsAndConfigs(s *service) {
	for _, reference := range s.Secrets {
		object := types.FileObjectConfig(c.project.Secrets[reference.Source])
		c.mountObject(s, "secrets", types.FileReferenceConfig(reference), object)
	}
	for _, reference := range s.Configs {
		object := types.FileObjectConfig(c.project.Configs[reference.Source])
		c.mountObject(s, "configs", types.FileReferenceConfig(reference), object)
	}
}

// mountObject mounts an entry of the project's secrets or configs.
func (c *converter) mountObject(s *service, section string, reference types.FileReferenceConfig, object types.FileObjectConfig) {
	key, isSecret := strict.Key(section, reference.Source), section == "secrets"
	from, err := c.objectContent(object)
	var file spec.File
	switch {
	case bool(object.External):
		file = spec.File{Secret: convert.Label(object.Name), Mode: readableMode}
		c.note(key+".external", "store its value yourself, with `zero secret set %s -n %s`", file.Secret, c.Namespace)
	case err != nil:
		c.refuse(key, "%v", err)
	case isSecret && len(from.data) > 0:
		file = c.secretFile(s, reference.Source, from)
	default:
		file = c.file(s, reference.Source, from)
	}
	// Compose itself applies a mode only to content that it does not mount from a file.
	if reference.Mode != nil && object.File != "" {
		c.note(key+".file", "the mode that a service gives it has no effect, as under Compose")
	} else if reference.Mode != nil && reference.UID+reference.GID == "" {
		file.Mode = fmt.Sprintf("%04o", *reference.Mode&0o777)
	}
	target := cmp.Or(reference.Target, reference.Source)
	if isSecret && !path.IsAbs(target) {
		target = "/run/secrets/" + target
	}
	s.mountFile(path.Clean("/"+target), file)
}

func (c *converter) objectContent(object types.FileObjectConfig) (content, error) {
	if object.File != "" {
		return readFile(object.File)
	}
	if object.Environment == "" {
		return content{data: []byte(object.Content)}, nil
	}
	value, isSet := c.project.Environment[object.Environment]
	if !isSet {
		return content{}, fmt.Errorf("the variable %s is not set; set it in .env or in your shell", object.Environment)
	}
	return content{data: []byte(value)}, nil
}
