package api

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/zero/zero/schemas"
	"github.com/zero/zero/schemas/spec"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// MaxBodyBytes bounds a request's JSON body.
const MaxBodyBytes = strict.MaxBytes

// checker is a request with rules that its schema cannot state.
type checker interface{ Check() []strict.Fault }

// Check lists the faults of the request's spec.
func (a *Apply) Check() []strict.Fault { return strict.Under("spec", a.Spec.Check()) }

// SchemaName is a type's name among the OpenAPI file's schemas.
func SchemaName(t reflect.Type) string {
	if root := reflect.TypeFor[spec.Spec](); t != root && t.PkgPath() == root.PkgPath() {
		return "Spec" + t.Name()
	}
	if t.PkgPath() == reflect.TypeFor[unit.Event]().PkgPath() {
		return "Contract" + t.Name()
	}
	return t.Name()
}

var requestSchemas = sync.OnceValue(func() map[reflect.Type]*strict.Schema {
	byType := map[reflect.Type]*strict.Schema{}
	for _, endpoint := range Endpoints {
		byType[endpoint.In] = strict.NewSchema(schemas.OpenAPI, "/components/schemas/"+SchemaName(endpoint.In))
	}
	byType[reflect.TypeFor[None]()] = strict.NewSchema([]byte(`{"type": "object", "additionalProperties": false}`), "")
	delete(byType, reflect.TypeFor[Archive]())
	delete(byType, reflect.TypeFor[FileContent]())
	return byType
})

// Decode reads a route's request strictly. An empty body counts as {}. The error is an *Error that lists every fault.
func Decode[T any](data []byte) (T, error) {
	var request T
	schema := requestSchemas()[reflect.TypeFor[T]()]
	if schema == nil {
		return request, Errorf(Internal, "no route takes %T as JSON", request)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		data = []byte("{}")
	}
	faults := schema.Decode(data, &request)
	if checked, ok := any(&request).(checker); ok {
		faults = strict.Merge(faults, checked.Check())
	}
	if len(faults) > 0 {
		return request, InvalidDocument(faults)
	}
	return request, nil
}

// InvalidDocument is the error that carries a document's faults.
func InvalidDocument(faults []strict.Fault) *Error {
	invalid := &Error{Code: Invalid, Message: "the document is not valid", Details: strict.Merge(faults, nil)}
	if slices.ContainsFunc(faults, func(f strict.Fault) bool { return f.Rule == strict.RuleSize }) {
		invalid.Code = TooLarge
	}
	switch count := len(faults); {
	case count == 1:
		invalid.Message = faults[0].String()
	case count > strict.MaxFaults:
		invalid.Message = fmt.Sprintf("the document has more than %d faults, starting with %s", strict.MaxFaults, faults[0])
	case count > 1:
		invalid.Message = fmt.Sprintf("the document has %d faults, starting with %s", count, faults[0])
	}
	return invalid
}
