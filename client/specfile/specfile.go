// Package specfile reads specs from files and folders, as JSON or YAML, and turns each into the strict JSON that the API takes.
// It remembers where each field was written, so that a fault, whoever finds it, can be shown at its place.
package specfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
)

// StandardInput is the path that stands for it.
const StandardInput = "-"

// Document is one spec as it was read.
type Document struct {
	Source
	// Spec has its text_file entries read. With faults, it holds the parts that could be read.
	Spec   spec.Spec
	Faults []strict.Fault
	// JSON is what the API takes. It is nil where faults have left nothing to send.
	JSON []byte
	// TextFiles lists the paths that its text_file entries stand for.
	TextFiles []string
}

// Set is the specs of some files and folders, in the order of those, and a folder's by name.
type Set struct {
	Documents []*Document
	// Single is set when one file was named, and it holds one spec.
	Single bool
}

// Read reads files and folders. Of a folder it takes the files that end in .json, .yaml or .yml, but for hidden ones, those in
// subfolders and those that its specs mount. The error is for a path that cannot be read: what is wrong inside a file is a fault.
func Read(paths ...string) (*Set, error) {
	set, named := &Set{}, map[string]bool{}
	var files []string
	for _, path := range paths {
		inFolder, err := listFolder(path)
		if err != nil {
			return nil, err
		}
		if inFolder == nil {
			inFolder, named[identity(path)] = []string{path}, true
		}
		files = append(files, inFolder...)
	}
	read, mounted := map[string]bool{}, map[string]bool{}
	for _, path := range files {
		id := identity(path)
		if read[id] {
			continue
		}
		read[id] = true
		documents, err := readDocuments(path)
		if err != nil {
			return nil, err
		}
		for _, d := range documents {
			for _, textFile := range d.TextFiles {
				if other := identity(textFile); other != id {
					mounted[other] = true
				}
			}
		}
		set.Documents = append(set.Documents, documents...)
	}
	set.Documents = slices.DeleteFunc(set.Documents, func(d *Document) bool {
		id := identity(d.Path)
		return mounted[id] && !named[id]
	})
	if len(set.Documents) == 0 {
		return nil, errors.New("there is no spec, since each file is mounted by another; name the specs' files")
	}
	set.Single = len(paths) == 1 && len(named) == 1 && len(set.Documents) == 1
	return set, nil
}

// listFolder gives nil for a path that is not a folder.
func listFolder(path string) (files []string, _ error) {
	if info, err := os.Stat(path); path == StandardInput || err != nil || !info.IsDir() {
		return nil, nil //nolint:nilerr // opening it says what is wrong
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		if strings.HasPrefix(entry.Name(), ".") || formatOfName(file) == unknownFormat {
			continue
		}
		switch info, err := os.Stat(file); {
		case err != nil:
			return nil, err
		case info.Mode().IsRegular():
			files = append(files, file)
		case !info.IsDir():
			return nil, fmt.Errorf("%s is not a regular file; move it out of the folder", file)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("the folder %s has no file that ends in .json, .yaml or .yml; "+
			"subfolders are not searched, so name the one that has the specs", path)
	}
	return files, nil
}

// identity is the same for all the paths that lead to one file.
func identity(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

type format int

const (
	unknownFormat format = iota
	jsonFormat
	yamlFormat
)

func formatOfName(path string) format {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".json":
		return jsonFormat
	case ".yaml", ".yml":
		return yamlFormat
	}
	return unknownFormat
}

// formatOfText takes whatever starts as JSON does, or as a comment that somebody put in JSON, for JSON.
func formatOfText(text []byte) format {
	text = bytes.TrimSpace(text)
	if len(text) == 0 || strings.IndexByte("{[/", text[0]) >= 0 {
		return jsonFormat
	}
	return yamlFormat
}

func readDocuments(path string) (documents []*Document, _ error) {
	data, err := readAtMost(path, strict.MaxBytes)
	if err != nil {
		return nil, err
	}
	text, err := strict.Text(data)
	if err != nil || len(data) > strict.MaxBytes || cmp.Or(formatOfName(path), formatOfText(text)) == jsonFormat {
		return []*Document{decode(JSONSource(path, data))}, nil //nolint:nilerr // decoding lists it as a fault
	}
	sources, fault := convertYAML(path, text, reflect.TypeFor[spec.Spec]())
	for _, source := range sources {
		documents = append(documents, decode(source))
	}
	if fault != nil {
		documents = append(documents, &Document{Source: Source{Path: path}, Faults: []strict.Fault{*fault}})
	}
	return documents, nil
}

// readAtMost gives one byte more than the limit of a file that is larger.
func readAtMost(path string, limit int64) ([]byte, error) {
	if path == StandardInput {
		return io.ReadAll(io.LimitReader(os.Stdin, limit+1))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit+1))
}

func decode(source Source) *Document {
	d := &Document{Source: source, JSON: source.json}
	d.Spec, d.Faults = spec.DecodeWith(source.json, d.readTextFiles)
	switch {
	case slices.ContainsFunc(d.Faults, func(f strict.Fault) bool { return f.Field == "plan_version" }):
		d.JSON, d.Faults = nil, []strict.Fault{{Rule: "plan",
			Message: "this is a saved plan, not a spec; apply it with `zero apply --plan FILE`"}}
	case slices.ContainsFunc(d.Faults, func(f strict.Fault) bool { return f.Field == "services" }):
		d.JSON, d.Faults = nil, []strict.Fault{{Rule: "compose",
			Message: "this is a Compose file, not a spec; `zero convert FILE --out DIR` writes specs for it"}}
	case slices.ContainsFunc(d.Faults, func(f strict.Fault) bool { return f.Field == "apiVersion" }):
		d.JSON, d.Faults = nil, []strict.Fault{{Rule: "kubernetes",
			Message: "this is a resource of Kubernetes, not a spec; `zero convert FILE --out DIR` writes specs for Agones' Fleets"}}
	case len(d.Faults) > 0 && (len(d.TextFiles) > 0 || len(d.JSON) > strict.MaxBytes):
		d.JSON = nil
	case len(d.TextFiles) > 0:
		d.JSON, _ = json.Marshal(&d.Spec) // it came from JSON
	}
	return d
}

// Check puts the specs that name no namespace in one, and adds to the faults of each how it clashes with the others.
// It reports whether all are without faults.
func (s *Set) Check(namespace string) bool {
	var named []*Document
	var specs []spec.Spec
	for _, d := range s.Documents {
		d.Spec.Namespace = cmp.Or(d.Spec.Namespace, namespace)
		if d.Spec.Name != "" {
			named, specs = append(named, d), append(specs, d.Spec)
		}
	}
	for i, clashes := range spec.CheckSet(specs, func(i int) string { return named[i].Label() }) {
		named[i].Faults = strict.Merge(named[i].Faults, clashes)
	}
	return !slices.ContainsFunc(s.Documents, func(d *Document) bool { return len(d.Faults) > 0 })
}
