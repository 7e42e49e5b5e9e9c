package specfile

import (
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/zero/zero/schemas/strict"
)

// Untyped is a document of another tool's. Each of its scalars but null is a JSON string, with the text as it was typed.
type Untyped struct {
	Path string
	JSON jsontext.Value
}

// ReadUntyped reads the documents of a file of YAML or JSON, or those of a folder's files, within the limits of a spec's file.
func ReadUntyped(path string) (documents []Untyped, _ error) {
	files, err := listFolder(path)
	if err != nil {
		return nil, err
	}
	if files == nil {
		files = []string{path}
	}
	for _, file := range files {
		data, err := readAtMost(file, strict.MaxBytes)
		if err != nil {
			return documents, err
		}
		if len(data) > strict.MaxBytes {
			return documents, fmt.Errorf("%s has more than %d MiB", Name(file), strict.MaxBytes>>20)
		}
		text, err := strict.Text(data)
		if err != nil {
			return documents, fmt.Errorf("%s: %w", Name(file), err)
		}
		sources, fault := convertYAML(file, text, nil)
		for _, source := range sources {
			documents = append(documents, Untyped{Name(file), source.json})
		}
		if fault != nil {
			return documents, fmt.Errorf("%s: %s", Name(file), fault.Message)
		}
	}
	return documents, nil
}
