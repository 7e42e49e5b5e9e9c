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
		text, err := encodeYAML(workload, func(set, name, text string) string {
			at := path.Join(filesDir, workload.Name, set, name)
			files[at] = outputFile{[]byte(text), 0o644}
			return at
		})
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
