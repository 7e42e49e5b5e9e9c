package specfile

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// readTextFiles puts the text of each text_file in its place.
func (d *Document) readTextFiles(s *spec.Spec) (faults []strict.Fault) {
	room := spec.MaxTextBytes
	for _, setName := range slices.Sorted(maps.Keys(s.Pod.Files)) {
		set := s.Pod.Files[setName]
		for _, name := range slices.Sorted(maps.Keys(set)) {
			file := set[name]
			if file.TextFile == "" {
				continue
			}
			path := filepath.FromSlash(file.TextFile)
			if !filepath.IsAbs(path) {
				path = filepath.Dir(d.Path) + string(filepath.Separator) + path // not cleaned, so that .. goes where the kernel takes it
			}
			d.TextFiles = append(d.TextFiles, path)
			text, err := readText(path, room)
			if file.Text != nil {
				err = errors.New("takes the place of text; remove one of the two")
			}
			if err != nil {
				field := strict.Key(strict.Key("pod.files", setName), name) + ".text_file"
				faults = append(faults, strict.Fault{Field: field, Rule: "text_file", Message: err.Error()})
			}
			file.Text, file.TextFile, room = &text, "", room-len(text)
			set[name] = file
		}
	}
	return faults
}

// readText gives a file as it would be had it been saved as UTF-8, with no byte-order mark and with LF.
// One that mixes its line ends keeps them, since no editor or checkout has done that by itself.
func readText(path string, room int) (string, error) {
	shown := filepath.Clean(path)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return "", fmt.Errorf("there is no file %s; the path starts at the spec's folder", shown)
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file; give each file an entry of its own", shown)
	}
	data, err := readAtMost(path, strict.MaxBytes)
	if err != nil {
		return "", err
	}
	decoded, err := strict.Text(data)
	if err != nil {
		return "", fmt.Errorf("%s, %w, or keep it in a secret", shown, err)
	}
	text := string(decoded)
	if strings.Count(text, "\r\n") == strings.Count(text, "\n") {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	if len(text) > room {
		return "", fmt.Errorf("with %s, the pod's files come to more than %d MiB; put large files in the image",
			shown, spec.MaxTextBytes>>20)
	}
	return text, nil
}
