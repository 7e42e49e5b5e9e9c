package unit

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Schemas holds each served major's schemas, as v1/unit.schema.json and so on.
//
//go:embed v*/*.schema.json
var Schemas embed.FS

// Majors lists the majors that this release serves, oldest first.
var Majors = []int{1}

const schemaBase = "https://github.com/zero/zero/schemas/unit/"

// Validate holds a document to a major's schema, which is named as its file is: "state" for state.schema.json.
func Validate(major int, schema string, document []byte) error {
	return validate(location{major, schema, ""}, document)
}

// ValidateData holds an event's data to what a major says of its type.
func ValidateData(major int, eventType EventType, data EventData) error {
	document, err := json.Marshal(&data)
	if err != nil {
		return err
	}
	return validate(location{major, "event", eventType}, document)
}

type location struct {
	major      int
	schema     string
	definition EventType
}

// compiled holds schemas by location, from when each is first used.
var compiled sync.Map

func validate(at location, document []byte) error {
	schema, ok := compiled.Load(at)
	if !ok {
		fresh, err := compile(at)
		if err != nil {
			return err
		}
		schema, _ = compiled.LoadOrStore(at, fresh)
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(document))
	if err != nil {
		return err
	}
	return schema.(*jsonschema.Schema).Validate(value)
}

func compile(at location) (*jsonschema.Schema, error) {
	url := fmt.Sprintf("%sv%d/%s.schema.json", schemaBase, at.major, at.schema)
	if at.definition != "" {
		url += "#/$defs/" + string(at.definition)
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.UseLoader(embedded{})
	return compiler.Compile(url)
}

// embedded resolves a schema's address without the network.
type embedded struct{}

func (embedded) Load(url string) (any, error) {
	text, err := fs.ReadFile(Schemas, strings.TrimPrefix(url, schemaBase))
	if err != nil {
		return nil, err
	}
	return jsonschema.UnmarshalJSON(bytes.NewReader(text))
}
