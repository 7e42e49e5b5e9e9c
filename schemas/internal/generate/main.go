// Command generate writes spec.schema.json and openapi.json. It runs in the schemas folder.
//
// A field's comment is its description, and a string type's constants are its
// values. A field is required unless it is omitzero, omitempty or a boolean.
// Limits come from its jsonschema tag, and maxProperties from a tag of that name.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/zero/zero/schemas/spec"
)

const packagePath = "github.com/zero/zero/schemas"

func main() {
	files, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for name, content := range files {
		if err := os.WriteFile(name, content, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

func generate() (map[string][]byte, error) {
	source, err := readSource("spec", "api", "strict", "unit")
	if err != nil {
		return nil, err
	}
	specSchema, err := format(source.specSchema(fmt.Sprintf("https://%s/v%d/spec.schema.json", packagePath, spec.Version)))
	if err != nil {
		return nil, err
	}
	openAPI, err := format(source.openAPI())
	return map[string][]byte{"spec.schema.json": specSchema, "openapi.json": openAPI}, err
}

// format uses version 1's rules, for which the schema library's tags are written.
func format(document any) ([]byte, error) {
	text, err := jsonv1.Marshal(document)
	if err != nil {
		return nil, err
	}
	value := jsontext.Value(text)
	err = value.Format(jsontext.WithIndent("  "))
	return append(value, '\n'), err
}
