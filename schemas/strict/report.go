package strict

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// report words a validator's errors as faults, and clears from the tree the values that no Go type could hold.
type report struct {
	parts  map[string]*jsonschema.Schema
	tree   any
	faults []Fault
}

func (r *report) add(invalid *jsonschema.ValidationError) {
	switch invalid.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference:
		for _, cause := range invalid.Causes {
			r.add(cause)
		}
		return
	}
	field, clearValue := r.find(invalid.InstanceLocation)
	part := r.parts[invalid.SchemaURL]
	fault := func(field, rule, message string, allowed ...string) {
		r.faults = append(r.faults, Fault{field, rule, message, allowed})
	}
	switch broken := invalid.ErrorKind.(type) {
	case *kind.Required:
		for _, name := range broken.Missing {
			fault(Key(field, name), "required", "this field is required")
		}
	case *kind.AdditionalProperties:
		names := slices.Sorted(maps.Keys(part.Properties))
		slices.Sort(broken.Properties)
		for _, name := range broken.Properties[:min(len(broken.Properties), MaxFaults+1)] {
			fault(Key(field, name), "unknown_field", "unknown field"+Suggest(name, names), names...)
		}
	case *kind.Type:
		fault(field, "type", typeMessage(broken), broken.Want...)
		clearValue()
	case *kind.Enum:
		values := make([]string, len(broken.Want))
		for i, value := range broken.Want {
			values[i] = fmt.Sprint(value)
		}
		fault(field, "enum", "must be "+List(values, "or")+Suggest(fmt.Sprint(broken.Got), values), values...)
	case *kind.Minimum, *kind.Maximum:
		allowed := rangeOf(part)
		fault(field, "range", "must be "+allowed, allowed)
		clearValue()
	case *kind.MinLength:
		fault(field, "length", atLeast(broken.Want, "characters"))
	case *kind.MinItems:
		fault(field, "length", atLeast(broken.Want, "items"))
	case *kind.MaxLength:
		r.tooLong(field, broken.Got, broken.Want, "characters")
	case *kind.MaxItems:
		r.tooLong(field, broken.Got, broken.Want, "items")
	case *kind.MaxProperties:
		r.tooLong(field, broken.Got, broken.Want, "entries")
	case *kind.UniqueItems:
		fault(Index(field, broken.Duplicates[1]), "unique", "repeats an earlier item; remove it")
	case *kind.Pattern:
		if part.Maximum == nil {
			fault(field, "pattern", "must match "+broken.Want, broken.Want)
			break
		}
		// The field takes a number or one of some words.
		words := strings.Split(strings.Trim(broken.Want, "^()$"), "|")
		message := `must be a whole number with no quotes, or "` + strings.Join(words, `" or "`) + `"`
		fault(field, "type", message, append([]string{"integer"}, words...)...)
		clearValue()
	default:
		keyword := strings.Join(broken.KeywordPath(), ".")
		fault(field, keyword, "breaks the schema's "+keyword+" rule")
	}
}

func (r *report) tooLong(field string, got, limit int, things string) {
	allowed := fmt.Sprintf("at most %d %s", limit, things)
	r.faults = append(r.faults, Fault{field, "length", fmt.Sprintf("must have %s, and has %d", allowed, got), []string{allowed}})
}

// find gives the path of a location in the tree, and a function that makes its value null.
func (r *report) find(location []string) (field string, clearValue func()) {
	value, clearValue := r.tree, func() { r.tree = nil }
	for _, token := range location {
		switch parent := value.(type) {
		case map[string]any:
			field, value, clearValue = Key(field, token), parent[token], func() { parent[token] = nil }
		case []any:
			index, _ := strconv.Atoi(token)
			field, value, clearValue = Index(field, index), parent[index], func() { parent[index] = nil }
		}
	}
	return field, clearValue
}

func atLeast(count int, things string) string {
	if count == 1 {
		return "must not be empty"
	}
	return fmt.Sprintf("must have at least %d %s", count, things)
}

func rangeOf(part *jsonschema.Schema) string {
	decimal := func(bound *big.Rat) string {
		digits, _ := bound.FloatPrec()
		return bound.FloatString(digits)
	}
	switch {
	case part.Maximum == nil:
		return "at least " + decimal(part.Minimum)
	case part.Minimum == nil:
		return "at most " + decimal(part.Maximum)
	}
	return "from " + decimal(part.Minimum) + " to " + decimal(part.Maximum)
}

var typeNames = map[string]string{
	"null": "null", "boolean": "true or false", "number": "a number", "integer": "a whole number",
	"string": "a string", "array": "an array", "object": "an object",
}

func typeMessage(broken *kind.Type) string {
	wanted := make([]string, len(broken.Want))
	for i, name := range broken.Want {
		wanted[i] = typeNames[name]
	}
	message := "must be " + List(wanted, "or")
	wants := func(name string) bool { return slices.Contains(broken.Want, name) }
	switch got := broken.Got; {
	case got == "number" && wants("integer"):
		return message + ", with no fraction"
	case got == "null":
		return message + ", not null; give a value or leave the field out"
	case (got == "number" || got == "boolean") && wants("string"):
		return message + "; put the value in quotes"
	case got == "string" && (wants("integer") || wants("number")):
		return message + ", with no quotes and no unit"
	}
	return message + ", not " + typeNames[broken.Got]
}
