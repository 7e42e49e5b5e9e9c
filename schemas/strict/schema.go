package strict

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Schema is a JSON Schema that compiles when it is first used. It is safe for concurrent use.
type Schema struct {
	compiled func() compiled
}

type compiled struct {
	root *jsonschema.Schema
	// parts finds, by its location, the subschema that a validation error names.
	parts map[string]*jsonschema.Schema
}

// NewSchema names the schema at a JSON pointer of a document. The document is
// part of the program, so decoding panics if it does not compile.
func NewSchema(document []byte, pointer string) *Schema {
	return &Schema{sync.OnceValue(func() compiled {
		const url = "embedded:///schema.json"
		compiler := jsonschema.NewCompiler()
		compiler.DefaultDraft(jsonschema.Draft2020)
		tree, err := jsonschema.UnmarshalJSON(bytes.NewReader(document))
		if err := errors.Join(err, compiler.AddResource(url, tree)); err != nil {
			panic(err)
		}
		c := compiled{compiler.MustCompile(url + "#" + pointer), map[string]*jsonschema.Schema{}}
		c.index(c.root)
		return c
	})}
}

func (c compiled) index(part *jsonschema.Schema) {
	if part == nil || c.parts[part.Location] != nil {
		return
	}
	c.parts[part.Location] = part
	c.index(part.Ref)
	c.index(part.Items2020)
	for _, property := range part.Properties {
		c.index(property)
	}
	if values, ok := part.AdditionalProperties.(*jsonschema.Schema); ok {
		c.index(values)
	}
}

// Decode reads a document, as it was saved, into the value that out points to.
// Where there are faults, out gets every part that could be read.
func (s *Schema) Decode(data []byte, out any) []Fault {
	if len(data) > MaxBytes {
		return []Fault{{Rule: RuleSize, Message: fmt.Sprintf("the document is larger than %d MiB", MaxBytes>>20)}}
	}
	text, err := Text(data)
	if err != nil {
		return []Fault{{Rule: "encoding", Message: err.Error()}}
	}
	tree, faults, ok := parse(text)
	if !ok {
		return Merge(faults, nil)
	}
	schema := s.compiled()
	report := report{parts: schema.parts, tree: tree}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](schema.root.Validate(tree)); ok {
		report.add(invalid)
		slices.SortFunc(report.faults, func(a, b Fault) int {
			return cmp.Or(cmp.Compare(a.Field, b.Field), cmp.Compare(a.Rule, b.Rule))
		})
		faults = append(faults, report.faults...)
	}
	if len(faults) == 0 && json.Unmarshal(text, out) == nil {
		return nil
	}
	return Merge(faults, report.salvage(out))
}

// salvage decodes the tree, which has lost its unusable values and spells 1.0 and 1e3 as the integers they are.
func (r *report) salvage(out any) []Fault {
	reflect.ValueOf(out).Elem().SetZero()
	text, err := json.Marshal(r.tree, json.Deterministic(true))
	if err == nil {
		err = json.Unmarshal(text, out)
	}
	if err == nil {
		return nil
	}
	fault := Fault{Rule: "format", Message: "the value does not have the form that this field takes"}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		fault.Field, _ = r.find(slices.Collect(semantic.JSONPointer.Tokens()))
		if semantic.GoType == reflect.TypeFor[[]byte]() {
			fault.Message = "must be base64, padded and on one line, as `base64 -w0` writes it"
		}
	}
	return []Fault{fault}
}
