package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/spec"
)

// The names in a converted folder, beside the specs.
const (
	SetupScript = "setup.sh"
	SecretsDir  = "secrets"
	filesDir    = "files"
)

type outputFile struct {
	data []byte
	mode fs.FileMode
}

// Write writes the stack into a folder that is new or empty, and lists the files. If it fails, it removes what it wrote.
func (s *Stack) Write(dir string) ([]string, error) {
	files, err := s.render()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	present, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	if len(present) > 0 {
		return nil, fmt.Errorf("%s is not empty, and nothing is overwritten; name a new folder", dir)
	}
	names := slices.Sorted(maps.Keys(files))
	for i, name := range names {
		if err := create(filepath.Join(dir, name), files[name]); err != nil {
			for _, written := range names[:i+1] {
				top, _, _ := strings.Cut(written, "/")
				_ = os.RemoveAll(filepath.Join(dir, top))
			}
			return nil, err
		}
	}
	return names, nil
}

func create(name string, content outputFile) error {
	// A private file's folder is private too.
	dirMode := content.mode | content.mode&0o444>>2
	if err := os.MkdirAll(filepath.Dir(name), dirMode); err != nil {
		return err
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, content.mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content.data)
	return errors.Join(err, file.Close())
}

func (s *Stack) render() (map[string]outputFile, error) {
	files := map[string]outputFile{}
	for _, workload := range s.Specs {
		workload.Pod.Files = moveTexts(workload, files)
		text, err := encodeYAML(workload)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", workload.Name, err)
		}
		files[workload.Name+".yaml"] = outputFile{text, 0o644}
	}
	for name, value := range s.Secrets {
		files[path.Join(SecretsDir, name)] = outputFile{value, 0o600}
		files[path.Join(SecretsDir, ".gitignore")] = outputFile{[]byte("*\n"), 0o600}
	}
	files[SetupScript] = outputFile{[]byte(s.setupScript()), 0o755}
	return files, nil
}

// moveTexts adds the texts of a pod's files to those that are written, and gives the pod's files with text_file in their place.
func moveTexts(workload spec.Spec, files map[string]outputFile) map[string]spec.FileSet {
	sets := map[string]spec.FileSet{}
	for setName, set := range workload.Pod.Files {
		sets[setName] = maps.Clone(set)
		for name, file := range set {
			// text_file would drop carriage returns and a byte-order mark.
			if file.Text == nil || strings.ContainsAny(*file.Text, "\r\ufeff") {
				continue
			}
			at := path.Join(filesDir, workload.Name, setName, name)
			files[at] = outputFile{[]byte(*file.Text), 0o644}
			sets[setName][name] = spec.File{TextFile: at, Mode: file.Mode}
		}
	}
	return sets
}
