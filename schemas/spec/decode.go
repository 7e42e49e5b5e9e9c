package spec

import (
	"github.com/zero/zero/schemas"
	"github.com/zero/zero/schemas/strict"
)

var schema = strict.NewSchema(schemas.SpecSchema, "")

// Decode reads a spec as it was saved, and lists all its faults. With faults,
// the spec holds the parts that could be read, so that a caller can look for more.
func Decode(data []byte) (Spec, []strict.Fault) {
	return DecodeWith(data, func(*Spec) []strict.Fault { return nil })
}

// DecodeWith is Decode for a caller that completes the spec before it is checked, as the command line does for text_file.
func DecodeWith(data []byte, complete func(*Spec) []strict.Fault) (Spec, []strict.Fault) {
	var s Spec
	faults := schema.Decode(data, &s)
	faults = strict.Merge(faults, complete(&s))
	return s, strict.Merge(faults, s.Check())
}
