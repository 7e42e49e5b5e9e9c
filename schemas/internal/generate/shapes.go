package main

import (
	"encoding"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/invopop/jsonschema"

	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/unit"
)

// shapes collects the schemas of the named types of one document.
type shapes struct {
	*source
	name        func(reflect.Type) string
	definitions jsonschema.Definitions
	inputs      map[reflect.Type]bool
}

func (s *source) shapes(name func(reflect.Type) string) *shapes {
	return &shapes{s, name, jsonschema.Definitions{}, map[reflect.Type]bool{}}
}

func (s *source) specSchema(id string) *jsonschema.Schema {
	shapes := s.shapes(reflect.Type.Name)
	shapes.addInput(reflect.TypeFor[spec.Spec]())
	root := shapes.definitions["Spec"]
	delete(shapes.definitions, "Spec")
	root.Version, root.ID, root.Title, root.Definitions = jsonschema.Version, jsonschema.ID(id), "Zero workload spec", shapes.definitions
	return root
}

// add defines a type and those inside it. They accept unknown fields, so that answers can grow.
func (s *shapes) add(t reflect.Type) {
	reflector := jsonschema.Reflector{Anonymous: true, AllowAdditionalProperties: true, Namer: s.name, Mapper: s.special,
		LookupComment: s.comment}
	for name, definition := range reflector.ReflectFromType(t).Definitions {
		if s.definitions[name] == nil {
			s.definitions[name] = definition
		}
	}
}

// addInput defines a type that Zero reads, and makes it and those inside it strict.
func (s *shapes) addInput(t reflect.Type) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		s.addInput(t.Elem())
	case reflect.Struct:
		if s.inputs[t] {
			return
		}
		s.inputs[t] = true
		s.add(t)
		if definition := s.definitions[s.name(t)]; definition != nil {
			s.tighten(t, definition)
		}
	}
}

func (s *shapes) tighten(t reflect.Type, object *jsonschema.Schema) {
	object.AdditionalProperties = jsonschema.FalseSchema
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		property, ok := object.Properties.Get(name)
		if !ok {
			continue
		}
		s.addInput(field.Type)
		if limit, err := strconv.ParseUint(field.Tag.Get("maxProperties"), 10, 64); err == nil {
			property.MaxProperties = &limit
		}
		if property.Type == "boolean" {
			object.Required = slices.DeleteFunc(object.Required, func(required string) bool { return required == name })
		}
		// Go cannot tell such a field's zero from its absence, so a written zero would silently mean the default.
		zeroIsAbsent := options == "omitzero" && field.Type.Kind() != reflect.Pointer
		if property.Type == "string" && zeroIsAbsent && property.Enum == nil && property.MinLength == nil {
			property.MinLength = new(uint64(1))
		}
		if property.Type == "integer" && property.Minimum == "" {
			property.Minimum = "0"
			if zeroIsAbsent {
				property.Minimum = "1"
			}
		}
		if property.Type == "integer" && property.Maximum == "" {
			property.Maximum = "9007199254740991" // the largest that every JSON reader holds exactly
		}
	}
}

// special gives the schemas of types that do not encode as their Go shape says.
func (s *shapes) special(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[spec.EnvValue]():
		return s.stringOr(reflect.TypeFor[spec.EnvSource](), s.comment(t, ""))
	case reflect.TypeFor[spec.TLS]():
		return s.stringOr(reflect.TypeFor[spec.TLSSource](), s.comment(t, ""))
	case reflect.TypeFor[spec.PortRef]():
		return &jsonschema.Schema{Extras: map[string]any{"type": []string{"string", "integer"}}, MinLength: new(uint64(1)), Minimum: "1",
			Maximum: "65535"}
	case reflect.TypeFor[spec.ListenPort]():
		return &jsonschema.Schema{Extras: map[string]any{"type": []string{"integer", "string"}}, Pattern: "^(any|leased)$",
			Minimum: "1", Maximum: "65535"}
	case reflect.TypeFor[api.LabelChanges]():
		value := &jsonschema.Schema{Extras: map[string]any{"type": []string{"string", "null"}}}
		return &jsonschema.Schema{Type: "object", AdditionalProperties: value, MaxProperties: new(uint64(2 * api.MaxLabels)),
			Description: s.comment(t, "")}
	case reflect.TypeFor[unit.Amount]():
		return &jsonschema.Schema{Extras: map[string]any{"type": []string{"integer", "array"}}, Minimum: "1", Maximum: "9007199254740991",
			Items: &jsonschema.Schema{Type: "string"}, MinItems: new(uint64(1)), MaxItems: new(uint64(unit.MaxListCapacity)),
			Description: s.comment(t, "")}
	case reflect.TypeFor[jsontext.Value]():
		return &jsonschema.Schema{}
	}
	if values := s.constants[t.PkgPath()+"."+t.Name()]; values != nil {
		return &jsonschema.Schema{Type: "string", Enum: values}
	}
	if t.PkgPath() != "time" && t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return &jsonschema.Schema{Type: "string"}
	}
	return nil
}

// stringOr is the schema of a value that is a string or an object.
func (s *shapes) stringOr(object reflect.Type, description string) *jsonschema.Schema {
	own := s.shapes(reflect.Type.Name)
	own.addInput(object)
	value := own.definitions[object.Name()]
	value.Type, value.Extras, value.Description = "", map[string]any{"type": []string{"string", "object"}}, description
	return value
}

// comment is a type's or a field's comment on one line, opening with the name that JSON gives a field.
func (s *shapes) comment(t reflect.Type, fieldName string) string {
	key := t.PkgPath() + "." + t.Name()
	if fieldName == "" {
		return strings.Join(strings.Fields(s.comments[key]), " ")
	}
	words := strings.Fields(s.comments[key+"."+fieldName])
	if field, _ := t.FieldByName(fieldName); len(words) > 0 && words[0] == fieldName {
		words[0], _, _ = strings.Cut(field.Tag.Get("json"), ",")
	}
	return strings.Join(words, " ")
}
