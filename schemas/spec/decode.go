package spec

import (
	"github.com/zero/zero/schemas"
	"github.com/zero/zero/schemas/strict"
)

var schema = strict.NewSchema(schemas.SpecSchema, "")

// Decode reads a spec as it was saved, and lists all its faults. With faults,
// the spec holds the parts that could be read, so that a caller can look for more.
func Decode(data []byte) (Spec, []strict.Fault) {
	var s Spec
	faults := schema.Decode(data, &s)
	return s, strict.Merge(faults, s.Check())
}
