// Package convert writes a folder of specs for what another tool's files describe. Each format's reader is a package below it.
package convert

import (
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/zero/zero/schemas/spec"
)

// Neither Docker nor Kubernetes sets limits, so the ceilings are generous. Placement counts only the reservation.
const (
	DefaultCPU         = 4
	DefaultMemoryMiB   = 4096
	DefaultReservedMiB = 64
)

// Stack is the result of a conversion.
type Stack struct {
	Namespace string
	Specs     []spec.Spec
	// Secrets holds the values of the secrets that the specs name.
	Secrets map[string][]byte
	Imports []Import
	// Notes say what was chosen, and what has no effect.
	Notes Remarks
	// Refusals say what would behave differently. A stack that has any is not written.
	Refusals Remarks
}

// CheckSpec refuses what is past the bounds of a spec. Source gives the key of the input that a spec's field comes from.
func (s *Stack) CheckSpec(workload spec.Spec, source func(field string) string) {
	text, err := json.Marshal(workload)
	if err != nil {
		s.Refusals.Add(source(""), "cannot be written as a spec: "+err.Error())
		return
	}
	_, faults := spec.Decode(text)
	for _, fault := range faults {
		s.Refusals.Add(source(fault.Field), "would make a spec that Zero refuses: "+fault.String())
	}
}

// Import is a folder whose files a volume starts with.
type Import struct {
	Volume  string
	Dir     string
	SizeMiB int
}

// Remark is a message about some keys of the input.
type Remark struct {
	Keys    []string `json:"keys"`
	Message string   `json:"message"`
}

// Remarks holds each message once.
type Remarks []Remark

// Add adds a message about a key, or about the whole input if the key is empty.
func (r *Remarks) Add(key, message string) {
	i := slices.IndexFunc(*r, func(other Remark) bool { return other.Message == message })
	if i < 0 {
		i, *r = len(*r), append(*r, Remark{Message: message})
	}
	if remark := &(*r)[i]; key != "" && !slices.Contains(remark.Keys, key) {
		remark.Keys = append(remark.Keys, key)
	}
}
